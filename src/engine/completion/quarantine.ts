import { rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join, relative } from 'node:path';
import pLimit from 'p-limit';
import { sortable, type Table } from '../../store/table.ts';
import type { InstanceSettings } from '../../config/settings.ts';
import type { Store } from '../../store/store.ts';
import type { Emit } from '../events.ts';
import type { Exhaustion } from '../queue/leg.ts';
import type { Totals } from '../queue/totals.ts';
import { modeOfCopy } from '../destination.ts';
import { requireAnswering } from '../disk/answering.ts';
import { exists, flushPath, statOf } from '../disk/durable.ts';
import { fitName } from '../disk/names.ts';
import { realPathOf, type Volumes } from '../disk/volumes.ts';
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
        const mode = modeOfCopy(statOf(from)?.mode ?? 0);
        await writeFile(sidecarOf(target), `${JSON.stringify(note, undefined, 2)}\n`, { mode });
        await flushPath(sidecarOf(target));
        await move(from, target, completion, () => this.dependencies.volumes.requireMounted(failedDir));
      } catch (error) {
        if (!exists(target)) await rm(sidecarOf(target), { force: true });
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
  release(only: string | undefined, queue: (path: string) => void): Promise<number> {
    return this.inTurn(() => this.moveAllOut(only, queue));
  }

  private async moveAllOut(only: string | undefined, queue: (path: string) => void): Promise<number> {
    const { totals } = this.dependencies.queue;
    const { failedDir } = this.dependencies.settings().completion;
    let count = 0;
    if (failedDir !== undefined && totals.count('quarantined') > 0) await requireAnswering(failedDir);
    await this.dependencies.store.commit();
    // Files that come back here in the meantime are not taken again.
    const lastKey = sortable(totals.nextId());
    for (let page = this.entries.page({ limit: PAGE }); page.length > 0;) {
      for (const { key, value } of page) {
        if (key > lastKey || this.dependencies.stopping.aborted) return count;
        if ((only ?? value.path) !== value.path || !this.entries.get(key) || !exists(value.quarantinePath)) continue;
        queue(await this.moveOut(value));
        this.forget(key);
        await rm(sidecarOf(value.quarantinePath), { force: true });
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
    if (failedDir !== undefined) await this.dependencies.volumes.requireReachable(failedDir);
    await this.entries.walk(({ quarantinePath }, key) => {
      if (!exists(quarantinePath)) this.forget(key);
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
    await volumes.requireReachable(settings().ingress.path);
    if (realPathOf(dirname(wanted)) !== dirname(wanted)) throw new Error(`${dirname(wanted)} has become a link`);
    const completion = { ...settings().completion, onCollision: 'suffix' as const };
    const place = (to: string): Promise<void> =>
      move(quarantinePath, to, completion, () => volumes.requireMounted(settings().ingress.path));
    return relative(source.root, await withTarget(wanted, completion, place));
  }
}

function sidecarOf(path: string): string {
  return join(dirname(path), fitName('', basename(path), '.error.json'));
}
