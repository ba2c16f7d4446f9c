import { HELD_BYTES, type Range, type Upload } from '../engine/destination.ts';
import type { BodySource } from '../http/exchange.ts';

/** Up to this size a body is read once, and is sent with its headers in one write. */
export const BUFFERED_BYTES = 64 * 1024;

export function fitsOneWrite({ paced }: Upload, { start, end }: Range): boolean {
  return end - start <= (paced ? 0 : BUFFERED_BYTES);
}

export function bodyOf(upload: Upload, range: Range): Promise<Buffer> | BodySource {
  return fitsOneWrite(upload, range) ? bufferedBody(upload, range) : streamedBody(upload, range);
}

export async function bufferedBody(upload: Upload, range: Range): Promise<Buffer> {
  const chunks: Buffer[] = [];
  const held = upload.content.size <= HELD_BYTES;
  await upload.pump((chunk) => void chunks.push(held ? chunk : Buffer.from(chunk)), range);
  upload.assertUnchanged();
  return chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks);
}

export function streamedBody(upload: Upload, range: Range): BodySource {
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
