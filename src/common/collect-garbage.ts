const BYTES_PER_COLLECTION = 1024 * 1024;

let bytesSinceCollection = 0;

/**
 * Call with the size of each write and read. ssh2 copies every byte into three new buffers, and V8 would let 30 MiB of
 * those pile up and then collect the whole heap. Frequent minor collections take less memory and less CPU. They need
 * --expose-gc, which artifacts/bundle.ts passes to Node.
 */
export function collectGarbageAfter(bytes: number): void {
  if ((bytesSinceCollection += bytes) < BYTES_PER_COLLECTION) return;
  bytesSinceCollection = 0;
  globalThis.gc?.({ type: 'minor' });
}
