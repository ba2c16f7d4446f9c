import { VERSION } from '../../common/product.ts';
import { HELD_BYTES, type Range, type Upload } from '../../engine/destination.ts';
import type { BodySource } from './exchange.ts';

export const USER_AGENT = `file-replicator/${VERSION}`;
/** Up to this size a body is read once, and leaves with its headers in one write. */
export const BUFFERED_BYTES = 64 * 1024;

/** Percent-encodes all but slashes and unreserved characters, as signatures require. */
export function encodePath(path: string): string {
  if (!/[^\w.~/-]/.test(path)) return path;
  return path.replace(/[^\w.~/-]+/g, (run) => Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&'));
}

export function suitsOneWrite({ paced }: Upload, { start, end }: Range): boolean {
  return end - start <= (paced ? 0 : BUFFERED_BYTES);
}

export function bodyOf(upload: Upload, range: Range): Promise<Buffer> | BodySource {
  return suitsOneWrite(upload, range) ? gathered(upload, range) : streamed(upload, range);
}

export async function gathered(upload: Upload, range: Range): Promise<Buffer> {
  const chunks: Buffer[] = [];
  const held = upload.content.size <= HELD_BYTES;
  await upload.pump((chunk) => void chunks.push(held ? chunk : Buffer.from(chunk)), range);
  upload.assertUnchanged();
  return chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks);
}

export function streamed(upload: Upload, range: Range): BodySource {
  return (write) => {
    let left = range.end - range.start;
    return upload.pump((chunk) => {
      left -= chunk.length;
      // The last bytes are what publishes an object.
      if (left === 0) upload.assertUnchanged();
      return write(chunk);
    }, range);
  };
}
