import { basename } from 'node:path';
import * as disk from '../fs/calls.ts';
import { textKey, type Table } from '../store/table.ts';
import { claimedPath, unclaimedPath, type Listed } from './source.ts';
import { versionOf } from './version.ts';

const MAX_NAMES = 10_000;
/** Leaves room for the marks of a claim and of the last check, within a file system's 255 bytes. */
const LONGEST_NAME = 200;

/** Knows which names a producer reuses, and moves their versions to hidden names where the next cannot replace them. */
export class ReusedNames {
  /** Both hold the oldest first. */
  private readonly reused: Set<string>;
  private readonly removed = new Set<string>();

  constructor(private readonly table: Table<string>) {
    this.reused = new Set(table.page({ limit: MAX_NAMES }).map(({ value }) => value));
  }

  has(path: string): boolean {
    return this.reused.has(path) || this.removed.has(path);
  }

  add(path: string): void {
    if (this.reused.has(path)) return;
    this.table.put(textKey(path), path);
    const evicted = addBounded(this.reused, path);
    if (evicted !== undefined) this.table.remove(textKey(evicted));
  }

  /** A file that appears under this name from now on reuses it. */
  noteRemoved(path: string): void {
    if (unclaimedPath(path) === path) addBounded(this.removed, path);
  }
}

export function canClaim(path: string): boolean {
  return unclaimedPath(path) === path && Buffer.byteLength(basename(path)) <= LONGEST_NAME;
}

/** Renames the file, and returns it as it is there. That is a later version if the producer was quicker. */
export async function claim(root: string, path: string, id: number): Promise<Listed | undefined> {
  const claimed = claimedPath(path, id);
  await disk.renameInPlace(`${root}/${path}`, `${root}/${claimed}`);
  const stats = await disk.lstat(`${root}/${claimed}`);
  return stats && { path: claimed, version: versionOf(stats) };
}

/** Returns the member that had to make way, if one did. */
function addBounded(set: Set<string>, member: string): string | undefined {
  if (set.add(member).size <= MAX_NAMES) return undefined;
  const [oldest = ''] = set;
  set.delete(oldest);
  return oldest;
}
