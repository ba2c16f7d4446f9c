import fs from 'node:fs';
import { promisify } from 'node:util';

// The calls made for every file. These cost far less CPU than their twins in fs/promises.
export const open = promisify(fs.open);
const read = promisify(fs.read);
export const write = promisify(fs.write);
export const fsync = promisify(fs.fsync);
export const link = promisify(fs.link);
export const rename = promisify(fs.rename);
export const unlink = promisify(fs.unlink);

const SLOW_CALL_MS = 1;
const POOLED_AFTER_SLOW = 16;

/**
 * A call that the page cache answers costs less than the trip to the thread pool. So on a local disk, where nothing
 * hangs, it is made in place for as long as it proves quick.
 */
function eager<Args extends unknown[], Result>(
  inPlace: (...args: Args) => Result,
  pooled: (...args: Args) => Promise<Result>,
): (local: boolean, ...args: Args) => Result | Promise<Result> {
  let pooledCalls = 0;
  return (local, ...args) => {
    if (!local || pooledCalls-- > 0) return pooled(...args);
    const startedAt = performance.now();
    const result = inPlace(...args);
    pooledCalls = performance.now() - startedAt > SLOW_CALL_MS ? POOLED_AFTER_SLOW : 0;
    return result;
  };
}

export const eagerOpen = eager<[fs.PathLike, number], number>(fs.openSync, open);
export const eagerRename = eager<[fs.PathLike, fs.PathLike], unknown>(fs.renameSync, rename);
export const eagerRead = eager<[number, Buffer, number, number, number], number>(
  fs.readSync,
  async (...args) => (await read(...args)).bytesRead,
);
