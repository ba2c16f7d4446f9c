import { BLOCK_BYTES, type Codec } from '../../common/codec.ts';
import type { Delivery } from '../queue/leg.ts';
import type { OpenFile } from './open-file.ts';
import { PackedBody, type Layout } from './packed-body.ts';
import type { Body } from './payload.ts';

/** Packing a file of this size takes long enough that another attempt should not have to repeat it. */
const REMEMBER_FROM_BYTES = 16 * BLOCK_BYTES;
const MOST_REMEMBERED = 8;

/** The layouts of large files, oldest first. */
const remembered = new Map<string, { readonly layout: Layout; readonly crc: number }>();

/** Takes charge of the file, and closes it with the body. */
export async function compress(file: OpenFile, codec: Codec): Promise<Body> {
  const { path, size } = file;
  const key = JSON.stringify([path, file.version, codec.extension]);
  const known = remembered.get(key);
  let body: PackedBody | undefined = undefined;
  const close = (): void => {
    // Writes through a memory map need not touch the file's times.
    if (body?.mismatched) remembered.delete(key);
    file.close();
  };
  body = await pack(file, size, codec, close, known?.layout);
  try {
    const crc = known?.crc ?? (await file.crc32c());
    const earlier = async ({ size: end, crc: earlierCrc }: Delivery): Promise<Body | undefined> =>
      earlierCrc === (await file.crc32c({ start: 0, end })) ? pack(file, end, codec, () => undefined) : undefined;
    body.packed = { how: 'compressed', sourceSize: size, sourceCrc: crc, earlier };
    if (size >= REMEMBER_FROM_BYTES) remembered.set(key, { layout: body.layout, crc });
    const [oldest = ''] = remembered.keys();
    if (remembered.size > MOST_REMEMBERED) remembered.delete(oldest);
    return body;
  } catch (error) {
    body.close();
    throw error;
  }
}

/** Compresses the first `size` bytes of a file. */
async function pack(
  file: OpenFile,
  size: number,
  codec: Codec,
  close: () => void,
  layout?: Layout,
): Promise<PackedBody> {
  const { path, mtimeMs } = file;
  const block = (index: number): Promise<Buffer> =>
    file.readAll({ start: index * BLOCK_BYTES, end: Math.min(size, (index + 1) * BLOCK_BYTES) });
  async function* blocks(): AsyncGenerator<Buffer> {
    for (let index = 0; index * BLOCK_BYTES < size; index++) yield await block(index);
  }
  const source = { path, mtimeMs, access: file, block, close, assertUnchanged: () => file.assertUnchanged() };
  const body = new PackedBody(source, codec, layout && [...layout]);
  try {
    if (!layout) await body.pack(blocks());
    return body;
  } catch (error) {
    body.close();
    throw error;
  }
}
