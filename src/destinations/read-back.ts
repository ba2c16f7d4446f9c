import { createHash } from 'node:crypto';
import { crc32c } from '@node-rs/crc32';
import { Fault, type Upload, type Write } from '../engine/destination.ts';

/**
 * Reads a copy back under the rate caps, and returns the content's digest if the copy matches. `download` feeds the
 * chunks to `write` in order, and may reuse a chunk once `write` returns. CRC32C is enough for our own upload, and
 * needs no second read of the source. Another writer's file needs SHA-256: see `sameBytes`.
 */
export async function readBackDigest(
  upload: Upload,
  algorithm: 'crc32c' | 'sha256',
  download: (write: Write) => Promise<unknown>,
): Promise<Buffer | undefined> {
  const hash = algorithm === 'sha256' ? createHash(algorithm) : undefined;
  let crc = 0;
  let length = 0;
  await download((chunk) => {
    if (hash) hash.update(chunk);
    else crc = crc32c(chunk, crc);
    length += chunk.length;
    return upload.received(chunk.length);
  });
  if (length !== upload.content.size) return undefined;
  const expected = await upload.content.digest(algorithm);
  const same = hash ? hash.digest().equals(expected) : crc === expected.readUInt32BE();
  return same ? expected : undefined;
}

/**
 * The error for a server that denies reading an upload back. `lesser` is the strongest `verify` that may still work.
 */
export function cannotVerify(reason: string, lesser: 'size' | 'none'): Fault {
  const advice = `Allow reading, or set completion.verify to "${lesser}"`;
  return new Fault('outage', `Cannot verify the upload: ${reason}. ${advice}`, { denied: true });
}
