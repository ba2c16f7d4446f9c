import { hash } from 'node:crypto';
import { crc32c } from '@node-rs/crc32';
import type { Range, Upload } from '../engine/destination.ts';

/** An `Upload` of a small buffer, for the product's own files, such as lock files. The engine does not track it. */
export function uploadOf(bytes: Buffer, given: Pick<Upload, 'name' | 'overwrite' | 'signal' | 'save'>): Upload {
  const part = (range?: Range): Buffer => bytes.subarray(range?.start, range?.end);
  const digest: Upload['content']['digest'] = (algorithm, range) => {
    if (algorithm !== 'crc32c') return Promise.resolve(hash(algorithm, part(range), 'buffer'));
    return Promise.resolve(Buffer.from(crc32c(part(range)).toString(16).padStart(8, '0'), 'hex'));
  };
  return {
    ...given,
    content: { path: '', size: bytes.length, mtimeMs: Date.now(), mode: 0o666, digest },
    verify: 'size',
    checkpoint: undefined,
    setbacks: 0,
    pieceBytes: undefined,
    piecesAtOnce: () => 1,
    paced: false,
    pump: async (write, range) => write(part(range)),
    received: () => Promise.resolve(),
    alive: () => undefined,
    assertUnchanged: () => undefined,
  };
}
