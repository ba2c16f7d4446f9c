import { basename, dirname, join, relative } from 'node:path';
import pLimit from 'p-limit';
import { sortable, type Table } from '../../store/table.ts';
import type { InstanceSettings } from '../../config/settings.ts';
import { ignoreMissing } from '../../common/errors.ts';
import * as disk from '../../fs/calls.ts';
import { flushPath } from '../../fs/durable.ts';
import { fitName } from '../../fs/names.ts';
import { findRealPath } from '../../fs/real-paths.ts';
import type { Store } from '../../store/store.ts';
import type { Emit } from '../events.ts';
import type { Exhaustion } from '../queue/leg.ts';
import type { Totals } from '../queue/totals.ts';
import { modeOfCopy } from '../destination.ts';
import type { Volumes } from '../volumes.ts';
import type { FileRecord } from '../queue/record.ts';
import { publicPath } from '../source.ts';
import { move, withTarget } from './move.ts';

const PAGE = 200;

export interface Quarantined {
  readonly path: string;
  readonly size: number;
  readonly attempts: number;
  readonly lastError: string;
  /** Epoch ms. */
  readonly quarantinedAt: number;
  readonly quarantinePath: string;
}

export interface QuarantineDependencies {
  readonly settings: () => Pick<InstanceSettings, 'id' | 'ingress' | 'completion'>;
  readonly store: Pick<Store, 'commit'>;
  readonly table: <Value>(name: 'quarantine') => Table<Value>;
  readonly queue: { readonly totals: Totals };
  readonly source: { readonly root: string };
  readonly volumes: Volumes;
  readonly emit: Emit;
  readonly stopping: AbortSignal;
}

/** The files that were given up and moved to `failedDir`, each beside a note that says why. */
export class Quarantine {
  private readonly entries: Table<Quarantined>;
  private readonly inTurn = pLimit(1);

  constructor(private readonly dependencies: QuarantineDependencies) {
    this.entries = dependencies.table('quarantine');
  }

  first(limit: number): Quarantined[] {
    return this.entries.page({ limit }).map(({ value }) => value);
  }

  /** Moves the file that is at `from`, and returns where it landed. The note goes first, so no file lacks one. */
  moveIn(from: string, failedDir: string, record: FileRecord, why: Exhaustion): Promise<string> {
    const { id: instance, completion } = this.dependencies.settings();
    const { lastError, attempts, lastTry, destination, bytesDone } = why;
    const [relpath, firstSeen] = [publicPath(record.path), record.queuedAt];
    const note = { instance, relpath, lastError, attempts, firstSeen, lastTry, destination, bytesDone };
    const place = async (target: string): Promise<void> => {
      try {
        const mode = modeOfCopy((await disk.lstat(from))?.mode ?? 0);
        await disk.writeText(sidecarOf(target), `${JSON.stringify(note, undefined, 2)}\n`, mode);
        await flushPath(sidecarOf(target));
        await move(from, target, completion, () => this.dependencies.volumes.requireMounted(failedDir));
      } catch (error) {
        if (!(await disk.exists(target))) await removeSidecar(target);
        throw error;
      }
    };
    return withTarget(join(failedDir, relpath), completion, place, (name) => [name, sidecarOf(name)]);
  }

  add(record: FileRecord, { attempts, lastError }: Exhaustion, quarantinePath: string): void {
    const [id, path, size] = [record.id, publicPath(record.path), record.version.size];
    this.entries.put(sortable(id), { path, size, attempts, lastError, quarantinedAt: Date.now(), quarantinePath });
    this.dependencies.queue.totals.add('quarantined', 1, size);
    this.dependencies.emit({
      type: 'file-quarantined',
      context: { path, attempts, quarantinePath },
      message: lastError,
    });
  }

  /** Moves files back to the ingress, all or those of one path, and hands each to `queue`. Returns how many. */
  release(only: string | undefined, queue: (path: string) => Promise<void>): Promise<number> {
    return this.inTurn(() => this.moveAllOut(only, queue));
  }

  private async moveAllOut(only: string | undefined, queue: (path: string) => Promise<void>): Promise<number> {
    const { totals } = this.dependencies.queue;
    let count = 0;
    await this.dependencies.store.commit();
    // Files that come back here in the meantime are not taken again.
    const lastKey = sortable(totals.nextId());
    for (let page = this.entries.page({ limit: PAGE }); page.length > 0;) {
      for (const { key, value } of page) {
        if (key > lastKey || this.dependencies.stopping.aborted) return count;
        if ((only ?? value.path) !== value.path || !this.entries.get(key)) continue;
        if (!(await disk.exists(value.quarantinePath))) continue;
        await queue(await this.moveOut(value));
        this.forget(key);
        await removeSidecar(value.quarantinePath);
        count++;
      }
      page = this.entries.page({ after: page.at(-1)?.key, limit: PAGE });
    }
    return count;
  }

  /** Forgets the files that someone has taken away. */
  async prune(): Promise<void> {
    const { totals } = this.dependencies.queue;
    const { failedDir } = this.dependencies.settings().completion;
    if (totals.count('quarantined') === 0) return;
    if (failedDir !== undefined) await this.dependencies.volumes.requireMounted(failedDir);
    await this.entries.walk(async ({ quarantinePath }, key) => {
      if (!(await disk.exists(quarantinePath))) this.forget(key);
    }, this.dependencies.stopping);
  }

  private forget(key: string): void {
    const entry = this.entries.get(key);
    if (!entry) return;
    this.entries.remove(key);
    this.dependencies.queue.totals.add('quarantined', -1, entry.size);
  }

  private async moveOut({ path, quarantinePath }: Quarantined): Promise<string> {
    const { source, settings, volumes } = this.dependencies;
    const wanted = join(source.root, path);
    await volumes.requireMounted(settings().ingress.path);
    if ((await findRealPath(dirname(wanted))) !== dirname(wanted))
      throw new Error(`${dirname(wanted)} has become a link`);
    const completion = { ...settings().completion, onCollision: 'suffix' as const };
    const place = (to: string): Promise<void> =>
      move(quarantinePath, to, completion, () => volumes.requireMounted(settings().ingress.path));
    return relative(source.root, await withTarget(wanted, completion, place));
  }
}

function removeSidecar(path: string): Promise<void> {
  return disk.unlink(sidecarOf(path)).catch(ignoreMissing);
}

function sidecarOf(path: string): string {
  return join(dirname(path), fitName('', basename(path), '.error.json'));
}
