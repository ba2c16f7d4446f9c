import { dirname } from 'node:path';
import * as disk from '../fs/calls.ts';
import { NotMounted, requireDeclaredMounts } from '../fs/declared-mounts.ts';
import { isWithin } from '../fs/mounts.ts';
import { nearestExisting } from '../fs/real-paths.ts';
import type { Store } from '../store/store.ts';
import { Table, textKey } from '../store/table.ts';

/** Knows the mount of each directory, as declared or as last seen, so that a bare mount point is never taken for it. */
export class Volumes {
  private readonly mounts: Table<string>;
  private readonly devices = new Map<string, number>();

  constructor(store: Store) {
    this.mounts = new Table(store, 'mounts');
  }

  /** Rejects with NotMounted, or with NotAnswering for a share that hangs. */
  async requireMounted(directory: string): Promise<void> {
    await requireDeclaredMounts(directory);
    const { path, stats } = await nearestExisting(directory);
    const { dev } = stats;
    if (dev === this.devices.get(directory)) return;
    const current = await mountPointOf(await disk.realpath(path), dev);
    const remembered = this.mounts.get(textKey(directory));
    if (remembered !== undefined && remembered !== current && isWithin(current, remembered)) {
      throw new NotMounted(remembered, directory);
    }
    if (remembered !== current) this.mounts.put(textKey(directory), current);
    this.devices.set(directory, dev);
  }
}

async function mountPointOf(path: string, device: number): Promise<string> {
  const parent = dirname(path);
  return parent === path || (await disk.stat(parent)).dev !== device ? path : mountPointOf(parent, device);
}
