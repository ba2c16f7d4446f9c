import { join } from 'node:path';
import { Timer } from '../../common/timer.ts';
import type { InstanceContext } from '../context.ts';
import { exists } from '../disk/durable.ts';
import { Cursor } from '../queue/cursor.ts';
import { isLeaving, type FileRecord } from '../queue/record.ts';
import { FINISH, heldIndex } from '../queue/file-table.ts';
import { asidePath, originOf, putBack } from './aside.ts';
import { Completion } from './completion.ts';
import type { Quarantine } from './quarantine.ts';
import { discardCopy } from './move.ts';
import type { Retention } from './retention.ts';
import { Removal } from './remove.ts';

const BATCH = 2048;
const ROUND_MS = 300;
const IN_HAND_LIMIT = 4096;

/**
 * Feeds files to completion in batches. It works from the committed index alone, so no source is touched before its
 * confirmation is on disk, and a restart simply carries on.
 */
export class CompletionRunner {
  readonly quarantine: Quarantine;
  readonly retention: Retention;
  private readonly completion: Completion;
  /** By path. */
  private readonly working = new Map<string, Removal>();
  private readonly batches = new Set<Promise<void>>();
  private readonly toRecheck = new Set<string>();
  private readonly cursor: Cursor;
  private readonly alarm: Timer;

  constructor(private readonly context: InstanceContext) {
    this.completion = new Completion(context);
    this.quarantine = this.completion.quarantine;
    this.retention = this.completion.retention;
    this.alarm = new Timer(context.stopping, () => this.fill());
    this.cursor = new Cursor(context.queue.records, FINISH, this.working);
  }

  get idle(): boolean {
    const due = (this.cursor.nextDue() ?? Infinity) <= this.context.queue.records.totals.now();
    return !due && this.batches.size === 0 && !this.retention.working;
  }

  /** Call after each commit. */
  refresh(): void {
    this.cursor.rewind();
    this.fillInTime();
  }

  /**
   * If the path is being worked on, has the source judge it again afterwards, and tells so. Pass a record that is about
   * to be replaced: a crash may have left its file set aside, and that must be dealt with first.
   */
  defers(path: string, record?: FileRecord): boolean {
    const unfinished = record && isLeaving(record) && exists(join(this.context.source.root, asidePath(record)));
    if (!unfinished && !this.working.has(path)) return false;
    this.toRecheck.add(path);
    return true;
  }

  /** A file that was set aside and that no record accounts for is data like any other. */
  async reclaim(aside: string): Promise<void> {
    const { source, queue, settings } = this.context;
    const record = queue.records.get(originOf(aside));
    if (record && asidePath(record) === aside && isLeaving(record)) return;
    // A name that had to be cut does not lead to its record.
    for (const removal of this.working.values()) if (removal.aside === aside) return;
    if (!exists(join(source.root, aside))) return;
    source.recheck(putBack(source.root, aside, originOf(aside)));
    await discardCopy(aside, settings.completion);
  }

  /** Looks again at a file that is held, since its writer may have finished. */
  reconsider(path: string): void {
    const { queue } = this.context;
    const record = queue.records.totals.count('open', 'unseenWriter') > 0 && queue.records.get(path);
    if (record) queue.reconsider(record);
  }

  /** Call when the disk runs low. */
  reconsiderUnseenWriters(): Promise<void> {
    const { queue, stopping } = this.context;
    return queue.records.index(heldIndex('unseenWriter')).walk((path) => this.reconsider(path), stopping);
  }

  async finishWork(): Promise<void> {
    await Promise.all([...this.batches, this.retention.working]);
  }

  /** While more files are coming, larger rounds share more of their cost. The last is not kept waiting. */
  private fillInTime(): void {
    if (this.context.queue.records.totals.count('queued') > 0) this.alarm.within(ROUND_MS);
    else this.fill();
  }

  private fill(): void {
    const { queue, stopping } = this.context;
    const now = queue.records.totals.now();
    while (!stopping.aborted && this.working.size < IN_HAND_LIMIT) {
      const removals: Removal[] = [];
      const room = Math.min(BATCH, IN_HAND_LIMIT - this.working.size);
      for (let record; removals.length < room && (record = this.cursor.take(now));) {
        const removal = new Removal(record);
        removals.push(removal);
        this.working.set(record.path, removal);
        queue.records.pickUp(record);
      }
      if (removals.length === 0) {
        const dueAt = this.cursor.nextDue();
        return dueAt === undefined ? undefined : this.alarm.within(dueAt - now);
      }
      const batch: Promise<void> = this.completion.run(removals).then(() => this.release(batch, removals));
      this.batches.add(batch);
    }
  }

  private release(batch: Promise<void>, removals: readonly Removal[]): void {
    const { queue, source } = this.context;
    this.batches.delete(batch);
    for (const { record } of removals) {
      queue.records.putDown(record.path);
      this.working.delete(record.path);
      if (this.toRecheck.delete(record.path)) source.recheck(record.path);
    }
    this.fillInTime();
  }
}
