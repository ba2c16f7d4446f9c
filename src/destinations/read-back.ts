import { createHash } from 'node:crypto';
import { crc32c } from '@node-rs/crc32';
import { Fault, type Upload, type Write } from '../engine/destination.ts';

/** How much of a copy has been read back, and the CRC32C of that much. */
export interface ReadBack {
  length: number;
  crc: number;
}

/**
 * Reads a copy back under the rate caps, and returns the content's digest if the copy matches. `download` feeds the
 * chunks to `write` in order, and may reuse a chunk once `write` returns. CRC32C is enough for our own upload, and
 * needs no second read of the source. Another writer's file needs SHA-256: see `sameBytes`. A CRC32C goes on from
 * `progress`, and keeps it up to date.
 */
export async function readBackDigest(
  upload: Upload,
  algorithm: 'crc32c' | 'sha256',
  download: (write: Write) => Promise<unknown>,
  progress: ReadBack = { length: 0, crc: 0 },
): Promise<Buffer | undefined> {
  const hash = algorithm === 'sha256' ? createHash(algorithm) : undefined;
  await download((chunk) => {
    if (hash) hash.update(chunk);
    else progress.crc = crc32c(chunk, progress.crc);
    progress.length += chunk.length;
    return upload.received(chunk.length);
  });
  if (progress.length !== upload.content.size) return undefined;
  const expected = await upload.content.digest(algorithm);
  const same = hash ? hash.digest().equals(expected) : progress.crc === expected.readUInt32BE();
  return same ? expected : undefined;
}

/**
 * The error for a server that denies reading an upload back. `lesser` is the strongest `verify` that may still work.
 */
export function cannotVerify(reason: string, lesser: 'size' | 'none'): Fault {
  const advice = `Allow reading, or set completion.verify to "${lesser}"`;
  return new Fault('outage', `Cannot verify the upload: ${reason}. ${advice}`, { denied: true });
}
