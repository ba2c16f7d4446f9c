const SMALL = 16 * 1024;
/** A buffer for at most this many bytes always has room for them all. */
export const MEDIUM = 128 * 1024;
const LARGE = 1024 * 1024;
const LARGE_LIMIT = 8;
const SPARE_LIMIT = 256;

const spare = new Map<number, Buffer[]>([SMALL, MEDIUM, LARGE].map((size) => [size, []]));
let largeInUse = 0;

/** A reused buffer for reading `length` bytes. Only a few are large, which bounds the bytes in flight. */
export function borrowBuffer(length: number): Buffer {
  const large = length > MEDIUM && largeInUse < LARGE_LIMIT;
  if (large) largeInUse++;
  const size = large ? LARGE : length > SMALL ? MEDIUM : SMALL;
  return spare.get(size)?.pop() ?? Buffer.allocUnsafeSlow(size);
}

export function returnBuffer(buffer: Buffer): void {
  if (buffer.length === LARGE) largeInUse--;
  const buffers = spare.get(buffer.length);
  if (buffers && buffers.length < SPARE_LIMIT) buffers.push(buffer);
}
