import { accessSync, constants, existsSync, realpathSync, statSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import type { Store } from '../../store/store.ts';
import { Table, textKey } from '../../store/table.ts';
import { isSilent, requireAnswering, unanswered } from './answering.ts';
import { isWithin, NotMounted, requireDeclaredMounts } from './declared-mounts.ts';

export { isWithin };

/** Knows the mount of each directory, as declared or as last seen, so that a bare mount point is never taken for it. */
export class Volumes {
  private readonly mounts: Table<string>;
  private readonly devices = new Map<string, number>();

  constructor(store: Store) {
    this.mounts = new Table(store, 'mounts');
  }

  /** Call before blocking calls in a directory that may be on a share. */
  async requireReachable(directory: string): Promise<void> {
    await requireAnswering(directory);
    this.requireMounted(directory);
  }

  requireMounted(directory: string): void {
    if (isSilent(directory)) throw unanswered(directory);
    requireDeclaredMounts(directory);
    const existing = nearestExisting(directory);
    const { dev } = statSync(existing);
    if (dev === this.devices.get(directory)) return;
    const current = mountPointOf(realpathSync(existing));
    const remembered = this.mounts.get(textKey(directory));
    if (remembered !== undefined && remembered !== current && isWithin(current, remembered)) {
      throw new NotMounted(remembered, directory);
    }
    if (remembered !== current) this.mounts.put(textKey(directory), current);
    this.devices.set(directory, dev);
  }
}

/** The real path that a directory has, or will have once it is made. On a silent share, its spelling must do. */
export function realPathOf(directory: string): string {
  if (isSilent(directory)) return directory;
  const existing = nearestExisting(directory);
  return join(realpathSync.native(existing), relative(existing, directory));
}

/** By inode, so that a bind mount is seen through as well as a link. */
export function sameDirectory(a: string, b: string): boolean {
  const [first, second] = [a, b].map((path) => !isSilent(path) && statSync(path, { throwIfNoEntry: false }));
  return first && second ? first.dev === second.dev && first.ino === second.ino : realPathOf(a) === realPathOf(b);
}

/** Says that files could be put in a directory, or throws why not. It makes nothing. */
export function probeWritable(directory: string): string {
  const existing = nearestExisting(directory);
  if (!statSync(existing).isDirectory()) throw new Error(`${existing} is not a directory`);
  accessSync(existing, constants.W_OK | constants.X_OK);
  return existing === directory ? 'writable' : 'not there yet, and can be made';
}

function nearestExisting(path: string): string {
  return existsSync(path) ? path : nearestExisting(dirname(path));
}

function mountPointOf(path: string): string {
  const parent = dirname(path);
  return parent === path || statSync(parent).dev !== statSync(path).dev ? path : mountPointOf(parent);
}
