import { closeSync, futimesSync, lstatSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import pLimit from 'p-limit';
import { codeOf, messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import type { CompletionSettings } from '../../config/settings.ts';
import { osPath, percentEncode } from '../../fs/byte-names.ts';
import { requireAnswering } from '../disk/answering.ts';
import { fsync, rename, unlink } from '../disk/calls.ts';
import { openCopy, withStoredCopy } from '../disk/copies.ts';
import { requireDeclaredMounts } from '../disk/declared-mounts.ts';
import { exists, flushDirectory, makeDirectory, writeAll } from '../disk/durable.ts';
import { firstFreeName, fitName } from '../disk/names.ts';
import { sameBytes, withFile, type OpenFile } from '../disk/open-file.ts';
import { sameVersion } from '../version.ts';

const copySlots = pLimit(4);
/** Names that a move under way is about to take. */
const reserved = new Set<string>();

/** Picks the name that a file gets under `onCollision`, and holds all of its `namesFor` for the length of `use`. */
export async function withTarget(
  wanted: string,
  { onCollision }: CompletionSettings,
  use: (target: string) => Promise<void>,
  namesFor = (candidate: string): string[] => [candidate],
): Promise<string> {
  requireDeclaredMounts(dirname(wanted));
  await makeDirectory(dirname(wanted));
  const isTaken = (candidate: string): boolean =>
    namesFor(candidate).some((name) => reserved.has(name) || exists(name));
  const target = onCollision === 'overwrite' ? wanted : firstFreeName(wanted, isTaken);
  if (onCollision === 'fail' && target !== wanted) throw new Error(`${wanted} exists, and onCollision is "fail"`);
  for (const name of namesFor(target)) reserved.add(name);
  try {
    await use(target);
    return target;
  } finally {
    for (const name of namesFor(target)) reserved.delete(name);
  }
}

/**
 * Moves a file. Across file systems the original goes only once its copy is checked and flushed. `requireMounted` is
 * called at the last moment before the file takes its name, since the wait for a turn can be long.
 */
export async function move(
  from: string,
  to: string,
  { verify }: CompletionSettings,
  requireMounted: () => void,
): Promise<void> {
  try {
    requireMounted();
    await rename(osPath(from), to);
  } catch (error) {
    if (codeOf(error) !== 'EXDEV') throw error;
    await copySlots(() => copyAcross(from, to, verify === 'checksum', requireMounted));
    return unlink(osPath(from));
  }
  await flushDirectory(dirname(to));
}

/** Removes what a crash left of a copy of a file that was set aside. `aside` is below the ingress. Never rejects. */
export async function discardCopy(aside: string, { archiveDir, failedDir }: CompletionSettings): Promise<void> {
  for (const directory of [archiveDir, failedDir].filter((path) => path !== undefined)) {
    try {
      await requireAnswering(directory);
      await rm(partIn(join(directory, dirname(aside)), aside), { force: true });
    } catch (error) {
      log.warn(`Cannot remove a partial copy of ${aside} from ${directory}: ${messageOf(error)}`);
    }
  }
}

function partIn(directory: string, source: string): string {
  return join(percentEncode(directory), fitName('.', percentEncode(basename(source)), '.part'));
}

async function copyAcross(from: string, to: string, byChecksum: boolean, requireMounted: () => void): Promise<void> {
  const temporary = partIn(dirname(to), from);
  const original = lstatSync(osPath(from));
  try {
    await rm(temporary, { force: true });
    await withFile(from, (source) => writeCopy(source, temporary, original.atime));
    const matches = byChecksum
      ? await withFile(from, (source) => withStoredCopy(temporary, (copy) => sameBytes(source, copy)))
      : lstatSync(temporary).size === original.size;
    if (!matches || !sameVersion(original, lstatSync(osPath(from))))
      throw new Error(`The copy for ${to} does not match`);
    requireMounted();
    await rename(temporary, to);
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  }
  await flushDirectory(dirname(to));
}

/** `copyFile` would give the source's mode to a file of another group. */
async function writeCopy(source: OpenFile, path: string, atime: Date): Promise<void> {
  const descriptor = await openCopy(path, source);
  try {
    let position = 0;
    await source.read(async (chunk) => {
      await writeAll(descriptor, chunk, position);
      position += chunk.length;
    });
    futimesSync(descriptor, atime, source.mtimeMs / 1000);
    await fsync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}
