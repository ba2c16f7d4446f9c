import { closeSync, linkSync, lstatSync, mkdirSync, renameSync, unlinkSync, type Stats } from 'node:fs';
import { dirname } from 'node:path';
import { codeOf, isMissing } from '../../common/errors.ts';
import { osPath } from '../../fs/byte-names.ts';
import { tryRenameExclusive } from '../../fs/libc.ts';
import { fsync, link, open, unlink, write } from './calls.ts';

const flushes = new Map<string, { running: Promise<void>; next?: Promise<void> }>();
const unflushedDirectories = new Set<Promise<unknown>>();

/** Resolves after a flush that began after this call. Callers that arrive during one flush share the next. */
export function flushDirectory(directory: string): Promise<void> {
  const current = flushes.get(directory);
  if (current) return (current.next ??= Promise.allSettled([current.running]).then(() => flushDirectory(directory)));
  const running = flushPath(directory).finally(() => flushes.delete(directory));
  flushes.set(directory, { running });
  return running;
}

export async function flushPath(path: string): Promise<void> {
  const descriptor = await open(osPath(path), 'r');
  try {
    await fsync(descriptor);
  } catch (error) {
    // SMB and some FUSE file systems cannot flush a directory; their servers make each change durable.
    if (codeOf(error) !== 'EINVAL' && codeOf(error) !== 'ENOTSUP') throw error;
  } finally {
    closeSync(descriptor);
  }
}

/** Makes a directory and its parents, so that they survive a power cut. */
export async function makeDirectory(directory: string): Promise<void> {
  const topmost = mkdirSync(directory, { recursive: true });
  if (topmost !== undefined) {
    const parents: string[] = [];
    for (let made = directory; made.length >= topmost.length; made = dirname(made)) parents.push(dirname(made));
    const flushed = Promise.all(parents.map(flushDirectory)).finally(() => unflushedDirectories.delete(flushed));
    unflushedDirectories.add(flushed);
  }
  // Another caller may have made this directory a moment ago.
  await Promise.all(unflushedDirectories);
}

export async function writeAll(descriptor: number, chunk: Buffer, position: number): Promise<void> {
  for (let written = 0; written < chunk.length;) {
    written += (await write(descriptor, chunk, written, chunk.length - written, position + written)).bytesWritten;
  }
}

/** Undefined if nothing is there. A link is not followed. */
export function statOf(path: string): Stats | undefined {
  try {
    return lstatSync(osPath(path), { throwIfNoEntry: false });
  } catch (error) {
    // A path that only just fits becomes too long once it is set aside, so nothing can have been put there.
    if (isMissing(error) || codeOf(error) === 'ENAMETOOLONG') return undefined;
    throw error;
  }
}

export function exists(path: string): boolean {
  return statOf(path) !== undefined;
}

/** Renames unless the new name is taken, even by another process at that moment. Tells whether it did. */
export async function renameIfFree(from: string, to: string): Promise<boolean> {
  try {
    await link(from, to);
  } catch (error) {
    return renameWithoutLink(from, to, error);
  }
  await unlink(from);
  return true;
}

export function renameIfFreeSync(from: string, to: string): boolean {
  // After a link and an unlink, inotify would no longer report a writer that has the file open.
  if (tryRenameExclusive(osPath(from), osPath(to))) return true;
  try {
    linkSync(osPath(from), osPath(to));
  } catch (error) {
    return renameWithoutLink(from, to, error);
  }
  unlinkSync(osPath(from));
  return true;
}

function renameWithoutLink(from: string, to: string, linkError: unknown): boolean {
  const code = codeOf(linkError);
  if (code === 'EEXIST') return false;
  // FAT and some network file systems have no hard links, and Linux refuses links to other users' files.
  if (code !== 'EPERM' && code !== 'ENOTSUP' && code !== 'ENOSYS') throw linkError;
  if (exists(to)) return false;
  renameSync(osPath(from), osPath(to));
  return true;
}
