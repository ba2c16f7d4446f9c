import { constants } from 'node:fs';
import { dirname } from 'node:path';
import { codeOf } from '../common/errors.ts';
import { osPath } from './byte-names.ts';
import * as disk from './calls.ts';
import { tryRenameExclusive } from './libc.ts';
import { isLocal, shareOf } from './mounts.ts';
import type { Share } from './share.ts';

const flushes = new Map<string, { running: Promise<void>; next?: Promise<void> }>();
/** The calls of `makeDirectory` that are under way. */
const making = new Set<{ readonly share: Share | undefined; readonly made: Promise<void> }>();

/** Resolves after a flush that began after this call. Callers that arrive during one flush share the next. */
export function flushDirectory(directory: string): Promise<void> {
  const current = flushes.get(directory);
  if (current) return (current.next ??= Promise.allSettled([current.running]).then(() => flushDirectory(directory)));
  const running = flushPath(directory).finally(() => flushes.delete(directory));
  flushes.set(directory, { running });
  return running;
}

export async function flushPath(path: string): Promise<void> {
  const descriptor = await disk.open(path, constants.O_RDONLY);
  try {
    await disk.fsync(descriptor);
  } catch (error) {
    // SMB and some FUSE file systems cannot flush a directory; their servers make each change durable.
    if (codeOf(error) !== 'EINVAL' && codeOf(error) !== 'ENOTSUP') throw error;
  } finally {
    disk.close(descriptor);
  }
}

/** Makes a directory and its parents, so that they survive a power cut. */
export async function makeDirectory(directory: string): Promise<void> {
  const share = shareOf(directory);
  const entry = { share, made: makeAndFlush(directory) };
  making.add(entry);
  await entry.made.finally(() => making.delete(entry));
  // Another caller may have made this directory a moment ago. One on another share may be stuck, and cannot have.
  await Promise.allSettled([...making].filter((other) => other.share === share).map((other) => other.made));
}

async function makeAndFlush(directory: string): Promise<void> {
  const topmost = await disk.mkdir(directory);
  if (topmost === undefined) return;
  const parents: string[] = [];
  for (let made = directory; made.length >= topmost.length; made = dirname(made)) parents.push(dirname(made));
  await Promise.all(parents.map(flushDirectory));
}

export async function writeAll(descriptor: number, chunk: Buffer, position: number): Promise<void> {
  for (let written = 0; written < chunk.length;) {
    written += await disk.write(descriptor, chunk.subarray(written), position + written);
  }
}

/** Renames unless the new name is taken, even by another process at that moment. Tells whether it did. */
export async function renameIfFree(from: string, to: string): Promise<boolean> {
  try {
    await disk.link(from, to);
  } catch (error) {
    const code = codeOf(error);
    if (code === 'EEXIST') return false;
    // FAT and some network file systems have no hard links, and Linux refuses links to other users' files.
    if (code !== 'EPERM' && code !== 'ENOTSUP' && code !== 'ENOSYS') throw error;
    if (await disk.lstat(to)) return false;
    await disk.renameInPlace(from, to);
    return true;
  }
  await disk.unlink(from);
  return true;
}

/** As `renameIfFree`, in one step where it can be: after a link and an unlink, inotify no longer reports a writer. */
export function renameWatchedIfFree(from: string, to: string): disk.Awaitable<boolean> {
  return (isLocal(from) && tryRenameExclusive(osPath(from), osPath(to))) || renameIfFree(from, to);
}
