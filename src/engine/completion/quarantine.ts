import { rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join, relative } from 'node:path';
import pLimit from 'p-limit';
import { sortable, type Table } from '../../store/table.ts';
import type { InstanceContext } from '../context.ts';
import { modeOfCopy } from '../destination.ts';
import { requireAnswering } from '../disk/answering.ts';
import { exists, flushPath, statOf } from '../disk/durable.ts';
import { fitName } from '../disk/names.ts';
import { realPathOf } from '../disk/volumes.ts';
import type { Exhaustion, FileRecord } from '../queue/record.ts';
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

/** The files that were given up and moved to `failedDir`, each beside a note that says why. */
export class Quarantine {
  readonly entries: Table<Quarantined>;
  private readonly inTurn = pLimit(1);

  constructor(private readonly context: InstanceContext) {
    this.entries = context.queue.records.table('quarantine');
  }

  /** Moves the file that is at `from`, and returns where it landed. The note goes first, so no file lacks one. */
  moveIn(from: string, failedDir: string, record: FileRecord, why: Exhaustion): Promise<string> {
    const { id: instance, completion } = this.context.settings;
    const { lastError, attempts, lastTry, destination, bytesDone } = why;
    const [relpath, firstSeen] = [publicPath(record.path), record.queuedAt];
    const note = { instance, relpath, lastError, attempts, firstSeen, lastTry, destination, bytesDone };
    const place = async (target: string): Promise<void> => {
      try {
        const mode = modeOfCopy(statOf(from)?.mode ?? 0);
        await writeFile(sidecarOf(target), `${JSON.stringify(note, undefined, 2)}\n`, { mode });
        await flushPath(sidecarOf(target));
        await move(from, target, completion, () => this.context.volumes.requireMounted(failedDir));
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
    this.context.queue.records.totals.add('quarantined', 1, size);
    this.context.emit({ type: 'file-quarantined', context: { path, attempts, quarantinePath }, message: lastError });
  }

  /** Moves files back to the ingress, all or those of one path, and hands each to `queue`. Returns how many. */
  release(only: string | undefined, queue: (path: string) => void): Promise<number> {
    return this.inTurn(() => this.moveAllOut(only, queue));
  }

  private async moveAllOut(only: string | undefined, queue: (path: string) => void): Promise<number> {
    const { records } = this.context.queue;
    const { failedDir } = this.context.settings.completion;
    let count = 0;
    if (failedDir !== undefined && records.totals.count('quarantined') > 0) await requireAnswering(failedDir);
    await records.store.commit();
    // Files that come back here in the meantime are not taken again.
    const lastKey = sortable(records.totals.nextId());
    for (let page = this.entries.page({ limit: PAGE }); page.length > 0;) {
      for (const { key, value } of page) {
        if (key > lastKey || this.context.stopping.aborted) return count;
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
    const { records } = this.context.queue;
    const { failedDir } = this.context.settings.completion;
    if (records.totals.count('quarantined') === 0) return;
    if (failedDir !== undefined) await this.context.volumes.requireReachable(failedDir);
    await this.entries.walk(({ quarantinePath }, key) => {
      if (!exists(quarantinePath)) this.forget(key);
    }, records.stopping);
  }

  private forget(key: string): void {
    const entry = this.entries.get(key);
    if (!entry) return;
    this.entries.remove(key);
    this.context.queue.records.totals.add('quarantined', -1, entry.size);
  }

  private async moveOut({ path, quarantinePath }: Quarantined): Promise<string> {
    const { source, settings, volumes } = this.context;
    const wanted = join(source.root, path);
    await volumes.requireReachable(settings.ingress.path);
    if (realPathOf(dirname(wanted)) !== dirname(wanted)) throw new Error(`${dirname(wanted)} has become a link`);
    const completion = { ...settings.completion, onCollision: 'suffix' as const };
    const place = (to: string): Promise<void> =>
      move(quarantinePath, to, completion, () => volumes.requireMounted(settings.ingress.path));
    return relative(source.root, await withTarget(wanted, completion, place));
  }
}

function sidecarOf(path: string): string {
  return join(dirname(path), fitName('', basename(path), '.error.json'));
}
