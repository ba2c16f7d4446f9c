import { constants, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { lstat, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, isDenied, isMissing } from '../../common/errors.ts';
import { Pace } from '../../common/pace.ts';
import { waitForTurn } from '../../common/turns.ts';
import type { Suspect } from '../../engine/source.ts';

const MAX_AGE_MS = 1000;
const MIN_SPACING_MS = 100;
/** Keeps snapshots to a few percent of a core on a host with many open files. */
const SPACING_PER_DESCRIPTOR_MS = 0.25;
/** Spacing that was not needed is saved up, so that a lone file is not kept waiting between its two looks. */
const SAVED_SPACING_MS = 800;
/** File times come from a clock that lags by up to a kernel tick. */
const CLOCK_TICK_MS = 20;

/** The /proc links of descriptors open for writing, by their file's inode number (Linux 5.14 on) and base name. */
type Descriptors = Map<number | string, string[]>;

/** One for the whole process. While `begunAt` (monotonic) is still to come, callers share the wait. */
let latest: { readonly begunAt: number; readonly descriptors: Promise<Descriptors> } | undefined;
let spacingMs = MIN_SPACING_MS;
const pace = new Pace(SAVED_SPACING_MS, 1000);

/** Those of `files` that a process we can see holds open for writing. */
export async function heldOpen<T extends Suspect>(root: string, files: readonly T[]): Promise<Set<T>> {
  const held = new Set<T>();
  if (files.length === 0) return held;
  const descriptors = await snapshotAfter(Math.max(...files.map(({ version }) => version.ctimeMs)));
  for (const file of files) {
    const { path, version } = file;
    const [byInode, byName] = [descriptors.get(version.ino), descriptors.get(path.slice(path.lastIndexOf('/') + 1))];
    if (!byInode && !byName) continue;
    for (const link of [...(byInode ?? []), ...(byName ?? [])]) {
      if (await leadsTo(link, join(root, path), version.ino)) held.add(file);
    }
  }
  return held;
}

/** Only suspects are followed: the file behind any other descriptor could be on a mount that hangs. */
async function leadsTo(link: string, path: string, ino: number): Promise<boolean> {
  const open = await stat(link).catch(ignoreUnseen);
  if (open?.ino !== ino) return false;
  const file = await lstat(path).catch(ignoreUnseen);
  return file === undefined || file.dev === open.dev;
}

function snapshotAfter(changedAt: number): Promise<Descriptors> {
  const now = performance.now();
  const allowedAge = Math.min(Math.max(0, Date.now() - changedAt - CLOCK_TICK_MS), MAX_AGE_MS);
  if (latest && latest.begunAt >= now - allowedAge) return latest.descriptors;

  const begunAt = now + (pace.reserve(spacingMs, Infinity) ?? 0);
  const previous = latest?.descriptors;
  // The extra millisecond is for timers that fire early.
  const turn = Promise.allSettled([previous, begunAt > now && sleep(begunAt - now + 1)]);
  latest = { begunAt, descriptors: turn.then(listDescriptors) };
  return latest.descriptors;
}

async function listDescriptors(): Promise<Descriptors> {
  const descriptors: Descriptors = new Map();
  let looked = 0;
  for (const pid of visible(() => readdirSync('/proc')) ?? []) {
    if (!/^\d+$/.test(pid)) continue;
    for (const fd of visible(() => readdirSync(`/proc/${pid}/fd`)) ?? []) {
      await waitForTurn();
      looked++;
      for (const key of visible(() => keysOfWriter(pid, fd)) ?? []) {
        const links = descriptors.get(key) ?? [];
        links.push(`/proc/${pid}/fd/${fd}`);
        descriptors.set(key, links);
      }
    }
  }
  spacingMs = Math.min(Math.max(MIN_SPACING_MS, looked * SPACING_PER_DESCRIPTOR_MS), MAX_AGE_MS);
  return descriptors;
}

function keysOfWriter(pid: string, fd: string): (number | string)[] {
  const target = readlinkSync(`/proc/${pid}/fd/${fd}`);
  if (!target.startsWith('/') || /^\/dev\/(null|pts\/)/.test(target)) return [];
  const info = readFileSync(`/proc/${pid}/fdinfo/${fd}`, 'utf8');
  const flags = parseInt(/^flags:\s*(\d+)/m.exec(info)?.[1] ?? '0', 8);
  if ((flags & (constants.O_WRONLY | constants.O_RDWR)) === 0) return [];
  const ino = /^ino:\s*(\d+)/m.exec(info)?.[1];
  return ino === undefined ? [basename(target)] : [basename(target), Number(ino)];
}

function visible<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    ignoreUnseen(error);
    return undefined;
  }
}

/** Processes end, descriptors close, other users' are closed to us, and macOS has no /proc at all. */
function ignoreUnseen(error: unknown): undefined {
  const gone = isMissing(error) || ['ESRCH', 'ESTALE', 'ENAMETOOLONG'].includes(codeOf(error) ?? '');
  if (!gone && !isDenied(error)) throw error;
  return undefined;
}
