/** The few Linux system calls that Node does not offer. */
import { closeSync, constants, openSync } from 'node:fs';
import { constants as os } from 'node:os';
import { getSystemErrorName, promisify } from 'node:util';
import koffi from 'koffi';
import { codeOf } from '../common/errors.ts';

const F_SETLEASE = 1024;
const F_RDLCK = 0;
const POSIX_FADV_DONTNEED = 4;
const MADV_DONTNEED = 4;
const SYNC_FILE_RANGE_WAIT_BEFORE = 1;
const AT_FDCWD = -100;
const RENAME_NOREPLACE = 1;
/** Called by number, since glibc before 2.30 has no function for it. */
const SYS_GETDENTS64 = process.arch === 'arm64' ? 61 : 217;
const SYS_PREADV2 = process.arch === 'arm64' ? 286 : 327;
const RWF_NOWAIT = 8;
const [SOL_SOCKET, SO_LINGER, IPPROTO_TCP] = [1, 13, 6];
const PR_SET_THP_DISABLE = 41;
const O_CLOEXEC = 0o2000000;

type Call<Args extends unknown[]> = (...args: Args) => number;

export const IS_LINUX = process.platform === 'linux';

/** Looked up at the first call, since macOS lacks most of them. */
function declare<Args extends unknown[]>(prototype: string): Call<Args> {
  let call: Call<Args> | undefined;
  return (...args) => (call ??= koffi.load(null).func(prototype) as Call<Args>)(...args);
}

/** As `declare`, for a call that is made in the thread pool. */
function declarePooled<Args extends unknown[]>(prototype: string): (...args: Args) => Promise<number> {
  let call: ((...args: Args) => Promise<number>) | undefined;
  return (...args) => (call ??= promisify(koffi.load(null).func(prototype).async) as NonNullable<typeof call>)(...args);
}

const fcntl = declare<[number, number, number]>('int fcntl(int, int, int)');
const FADVISE = 'int posix_fadvise(int, int64_t, int64_t, int)';
const fadvise = declare<[number, number, number, number]>(FADVISE);
const fadviseInPool = declarePooled<[number, number, number, number]>(FADVISE);
const syncfs = declarePooled<[number]>('int syncfs(int)');
const syncRange = declare<[number, number, number, number]>('int sync_file_range(int, int64_t, int64_t, uint32_t)');
const madvise = declare<[bigint, bigint, number]>('int madvise(uintptr_t, size_t, int)');
const mallocTrim = declare<[number]>('int malloc_trim(size_t)');
const prctl = declare<[number, number, number, number, number]>('int prctl(int, long, long, long, long)');
const getEntries = declarePooled<[number, number, Buffer, number]>('long syscall(long, long, void *, size_t)');
const exit = declare<[number]>('void _exit(int)');
const read = declare<[number, Buffer, number]>('long read(int, void *, size_t)');
const readVector = declare<[number, number, BigUint64Array, number, number, number, number]>(
  'long syscall(long, long, const void *, long, long, long, long)',
);
const renameAt = declare<[number, Buffer, number, Buffer, number]>(
  'int renameat2(int, const void *, int, const void *, uint32_t)',
);
const getOption = declare<[number, number, number, Buffer, Uint32Array]>(
  'int getsockopt(int, int, int, void *, void *)',
);
const setOption = declare<[number, number, number, Int32Array, number]>(
  'int setsockopt(int, int, int, const void *, uint32_t)',
);
const init = declare<[number]>('int inotify_init1(int)');
const addWatch = declare<[number, Buffer, number]>('int inotify_add_watch(int, const void *, uint32_t)');
const removeWatch = declare<[number, number]>('int inotify_rm_watch(int, int)');

function systemError(call: string, errno: number): Error {
  const code = getSystemErrorName(-errno);
  return Object.assign(new Error(`${code}: ${call} failed`), { code });
}

function checked(call: string, result: number): number {
  if (result < 0) throw systemError(call, koffi.errno());
  return result;
}

function cString(path: string | Buffer): Buffer {
  return Buffer.concat([Buffer.from(path), Buffer.of(0)]);
}

/** Renames in one step unless the new name is taken. False if it did not, for whatever reason. */
export function tryRenameExclusive(from: string | Buffer, to: string | Buffer): boolean {
  return IS_LINUX && renameAt(AT_FDCWD, cString(from), AT_FDCWD, cString(to), RENAME_NOREPLACE) === 0;
}

/** Reads what the page cache holds, and never waits for the device. Gives 0 if it read nothing, for whatever reason. */
export function readCached(descriptor: number, buffer: Buffer, position: number): number {
  if (!IS_LINUX) return 0;
  const vector = BigUint64Array.of(koffi.address(buffer), BigInt(buffer.length));
  return Math.max(0, readVector(SYS_PREADV2, descriptor, vector, 1, position, 0, RWF_NOWAIT));
}

/** Drops a flushed file from the page cache, so that the next read comes from the device. */
export function dropCache(descriptor: number): void {
  const errno = IS_LINUX ? fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED) : 0;
  if (errno !== 0) throw systemError('posix_fadvise', errno);
}

export async function dropCacheInPool(descriptor: number): Promise<void> {
  const errno = await fadviseInPool(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  if (errno !== 0) throw systemError('posix_fadvise', errno);
}

/** Flushes the whole file system that holds an open file, in the thread pool. */
export async function syncFileSystem(descriptor: number): Promise<void> {
  // The cause stays in the other thread's errno.
  if ((await syncfs(descriptor)) < 0) throw systemError('syncfs', os.errno.EIO);
}

/** Throws if the kernel has failed to write any of a file to its disk since it was opened. It starts no write. */
export function requireWritten(descriptor: number): void {
  checked('sync_file_range', syncRange(descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE));
}

/** Only for a shared map of a file: its pages leave our resident set, stay in the page cache, and return when read. */
export function unmapPages(start: bigint, end: bigint): void {
  checked('madvise', madvise(start, end - start, MADV_DONTNEED));
}

/** Gives the kernel the free pages inside the C heap. Left alone, glibc gives back only those at its end. */
export function trimHeap(): void {
  mallocTrim(0);
}

/**
 * Some kernels and C libraries use huge pages unasked, and then one byte in use keeps 2 MiB resident. This turns them
 * off for the process and its children, where the kernel allows it.
 */
export function disableHugePages(): void {
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

/** The next names of an open directory, in the thread pool. `type` is as in `S_IFMT`, or 0 if the server did not say. */
export async function readEntries(descriptor: number): Promise<{ name: Buffer; type: number }[]> {
  const buffer = Buffer.allocUnsafe(8192);
  const length = await getEntries(SYS_GETDENTS64, descriptor, buffer, buffer.length);
  // The cause stays in the other thread's errno.
  if (length < 0) throw systemError('getdents64', os.errno.EIO);
  const entries = [];
  for (let at = 0; at < length; at += buffer.readUInt16LE(at + 16)) {
    entries.push({ name: buffer.subarray(at + 19, buffer.indexOf(0, at + 19)), type: buffer.readUInt8(at + 18) << 12 });
  }
  return entries;
}

/** Ends the process without waiting for its threads. */
export function exitAtOnce(code: number): void {
  exit(code);
}

// A writer that comes during a lease raises SIGIO, which would end the process.
if (IS_LINUX) process.on('SIGIO', () => undefined);

/**
 * Whether any process has the file open or mapped for writing. The kernel grants a read lease only if none has.
 * Undefined if it will not say: only a file's owner and root may ask, and not on every file system. On overlayfs
 * it overlooks maps.
 */
export function isOpenForWriting(path: string | Buffer): boolean | undefined {
  let descriptor: number;
  try {
    descriptor = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  } catch (error) {
    // A file server such as Samba holds a write lease for its client.
    if (codeOf(error) === 'EAGAIN') return true;
    if (codeOf(error) === 'EACCES') return undefined;
    throw error;
  }
  try {
    if (fcntl(descriptor, F_SETLEASE, F_RDLCK) === 0) return false;
    return koffi.errno() === os.errno.EAGAIN || undefined;
  } finally {
    closeSync(descriptor);
  }
}

/** TCP options. Each tells whether the kernel took the call, since older ones lack some. */
export const socketOptions = {
  get: (descriptor: number, option: number, into: Buffer): boolean =>
    getOption(descriptor, IPPROTO_TCP, option, into, Uint32Array.of(into.length)) === 0,

  set: (descriptor: number, option: number, value: number): boolean =>
    setOption(descriptor, IPPROTO_TCP, option, Int32Array.of(value), 4) === 0,

  resetOnClose: (descriptor: number): boolean =>
    setOption(descriptor, SOL_SOCKET, SO_LINGER, Int32Array.of(1, 0), 8) === 0,
};

export const inotify = {
  init: (): number => checked('inotify_init1', init(constants.O_NONBLOCK | O_CLOEXEC)),

  addWatch(descriptor: number, path: string | Buffer, mask: number): number {
    return checked('inotify_add_watch', addWatch(descriptor, cString(path), mask));
  },

  /** False if the kernel had ended the watch already. */
  removeWatch: (descriptor: number, watch: number): boolean => removeWatch(descriptor, watch) === 0,

  /** Returns how many bytes of events there were. Node's own read would build an exception for none. */
  read(descriptor: number, buffer: Buffer): number {
    const count = read(descriptor, buffer, buffer.length);
    return count < 0 && koffi.errno() === os.errno.EAGAIN ? 0 : checked('read', count);
  },
};

/** Calls `onReadable` once when the descriptor can be read, and again after each `resume`. */
export function pollReadable(descriptor: number, onReadable: () => void): { resume(): void; close(): void } {
  const ready = (): void => {
    poll.stop();
    // koffi calls from outside Node's callback scope, where promises would not advance.
    setImmediate(onReadable);
  };
  const poll = koffi.node.poll(descriptor, ready);
  poll.unref();
  return { resume: () => poll.start(ready), close: () => poll.close() };
}
