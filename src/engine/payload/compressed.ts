import type { Codec } from '../../common/codec.ts';
import type { OpenFile } from './open-file.ts';
import { BLOCK_BYTES, PackedBody, type Layout } from './packed-body.ts';
import type { Body } from './payload.ts';

/** Packing a file of this size takes long enough that another attempt should not have to repeat it. */
const REMEMBER_FROM_BYTES = 16 * BLOCK_BYTES;
const MOST_REMEMBERED = 8;

/** The layouts of large files, oldest first. */
const remembered = new Map<string, { readonly layout: Layout; readonly crc: number }>();

/** Takes charge of the file, and closes it with the body. */
export async function compress(file: OpenFile, codec: Codec): Promise<Body> {
  const { path, size, mtimeMs, mode, gid } = file;
  const key = JSON.stringify([path, file.version, codec.extension]);
  const known = remembered.get(key);
  const block = (index: number): Promise<Buffer> =>
    file.readAll({ start: index * BLOCK_BYTES, end: Math.min(size, (index + 1) * BLOCK_BYTES) });
  async function* blocks(): AsyncGenerator<Buffer> {
    for (let index = 0; index * BLOCK_BYTES < size; index++) yield await block(index);
  }
  const assertUnchanged = (): void => file.assertUnchanged();
  const source = { path, mtimeMs, mode, gid, block, assertUnchanged, close: () => file.close() };
  const body = new PackedBody(source, codec, known && [...known.layout]);
  try {
    if (!known) await body.pack(blocks());
    const crc = known?.crc ?? (await file.crc32c());
    body.packed = { how: 'compressed', sourceSize: size, sourceCrc: crc };
    if (size >= REMEMBER_FROM_BYTES) remembered.set(key, { layout: body.layout, crc });
    const [oldest = ''] = remembered.keys();
    if (remembered.size > MOST_REMEMBERED) remembered.delete(oldest);
    return body;
  } catch (error) {
    body.close();
    throw error;
  }
}
