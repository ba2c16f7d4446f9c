import { join } from 'node:path';
import { collectOldGarbageAfter } from '../../common/collect-garbage.ts';
import { Timer } from '../../common/timer.ts';
import { TokenBucket } from '../../common/token-bucket.ts';
import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import * as disk from '../../fs/calls.ts';
import { isLocal } from '../../fs/mounts.ts';
import type { Cursor } from '../queue/cursor.ts';
import { holderOf } from '../queue/members.ts';
import { isLeaving, type FileRecord } from '../queue/record.ts';
import { INDEX } from '../queue/file-table.ts';
import { asidePath, originOf, putBack } from './aside.ts';
import { Completion, type CompletionDependencies } from './completion.ts';
import type { Quarantine } from './quarantine.ts';
import { discardCopy } from './move.ts';
import type { Retention } from './retention.ts';
import { Removal } from './remove.ts';

const BATCH = 512;
const ROUND_MS = 300;
const WORKING_LIMIT = 1024;
/** Each round flushes a directory, at some 25 kB of journal. So a steady trickle of small files shares its rounds. */
const TRICKLE = { files: 32, bytes: 2 ** 20, burst: 20, spacingMs: 5000 };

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
  private readonly timer: Timer;
  private readonly smallRounds = new TokenBucket(TRICKLE.burst, 1000 / TRICKLE.spacingMs);

  /** A single pass is not `paced`, since someone waits for its end. */
  constructor(private readonly dependencies: CompletionDependencies & { readonly paced: boolean }) {
    this.completion = new Completion(dependencies);
    this.quarantine = this.completion.quarantine;
    this.retention = this.completion.retention;
    this.timer = new Timer(dependencies.stopping, () => this.fill());
    this.cursor = dependencies.queue.cursor(INDEX.leaving, this.working);
  }

  get idle(): boolean {
    const due = (this.cursor.nextDue() ?? Infinity) <= this.dependencies.queue.clock.now();
    return !due && this.batches.size === 0 && !this.retention.working;
  }

  /** Call after each commit. */
  refresh(): void {
    this.cursor.rewind();
    this.fillInTime();
  }

  /**
   * If the path is being worked on, has the source judge it again afterwards, and tells so. Pass a record that is about
   * to be replaced: a crash may have left its file set aside, and that must be dealt with first. On a share, only
   * `deferIfSetAside` can tell that.
   */
  deferIfBusy(path: string, record?: FileRecord): boolean {
    const aside = record && isLeaving(record) && join(this.dependencies.source.root, asidePath(record));
    const busy = this.working.has(path) || (!!aside && isLocal(aside) && disk.existsSync(aside));
    if (busy) this.toRecheck.add(path);
    return busy;
  }

  async deferIfSetAside(record: FileRecord): Promise<boolean> {
    const found = isLeaving(record) && (await disk.exists(join(this.dependencies.source.root, asidePath(record))));
    if (found) this.toRecheck.add(record.path);
    return found;
  }

  /** A file that was set aside and that no record accounts for is data like any other. */
  async reclaim(aside: string): Promise<void> {
    const { source, queue, settings } = this.dependencies;
    const record = queue.get(originOf(aside));
    if (record && asidePath(record) === aside && isLeaving(record)) return;
    // A name that had to be cut does not lead to its record.
    for (const removal of this.working.values()) if (removal.aside === aside) return;
    if (!(await disk.exists(join(source.root, aside)))) return;
    source.recheck(await putBack(this.dependencies, aside, originOf(aside)));
    await discardCopy(aside, settings().completion);
  }

  /** Looks again at a file that is held, since its writer may have finished. */
  reconsider(path: string): void {
    const { queue } = this.dependencies;
    const file = queue.totals.count('open', 'unseenWriter') > 0 ? queue.get(path) : undefined;
    const record = file && queue.get(holderOf(file) ?? path);
    if (!record?.cleanup?.heldMs || record.cleanup.dueAt === 0) return;
    queue.apply(record, { type: 'postponed', cleanup: { ...record.cleanup, dueAt: 0 }, givenUp: false });
  }

  /** Call when the disk runs low. */
  reconsiderUnseenWriters(): void {
    this.dependencies.queue
      .walk(({ path }) => this.reconsider(path), INDEX.postponed('unseenWriter'))
      .catch((error: unknown) => log.warn(`Cannot free the files that were left in place: ${messageOf(error)}`));
  }

  async finishWork(): Promise<void> {
    await Promise.all([...this.batches, this.retention.working]);
  }

  /** While more files are coming, larger rounds share more of their cost. The last is not kept waiting. */
  private fillInTime(): void {
    if (this.dependencies.queue.totals.count('queued') > 0) this.timer.within(ROUND_MS);
    else this.fill();
  }

  private fill(): void {
    const { queue, stopping } = this.dependencies;
    const now = queue.clock.now();
    if (!this.admitsRound(now)) return this.timer.within(TRICKLE.spacingMs);
    while (!stopping.aborted && this.working.size < WORKING_LIMIT) {
      const removals: Removal[] = [];
      const room = Math.min(BATCH, WORKING_LIMIT - this.working.size);
      for (let record; removals.length < room && (record = this.cursor.take(now));) {
        const removal = new Removal(record);
        removals.push(removal);
        this.working.set(record.path, removal);
        queue.pin(record);
      }
      if (removals.length === 0) {
        const dueAt = this.cursor.nextDue();
        return dueAt === undefined ? undefined : this.timer.within(dueAt - now);
      }
      const batch: Promise<void> = this.completion.run(removals).then(() => this.release(batch, removals));
      this.batches.add(batch);
    }
  }

  private admitsRound(now: number): boolean {
    const { queue, space, paced } = this.dependencies;
    const { count, bytes } = queue.totals.tally('confirmed');
    if (!paced || space.low || count >= TRICKLE.files || bytes >= TRICKLE.bytes) return true;
    return (this.cursor.nextDue() ?? Infinity) > now || this.smallRounds.admits();
  }

  private release(batch: Promise<void>, removals: readonly Removal[]): void {
    const { queue, source } = this.dependencies;
    const wasFull = this.working.size >= WORKING_LIMIT;
    this.batches.delete(batch);
    for (const { record } of removals) {
      queue.unpin(record.path);
      this.working.delete(record.path);
      if (this.toRecheck.delete(record.path)) source.recheck(record.path);
    }
    // A unit's members live long enough to outlast minor collections. Plain files do not, and are spared the pause.
    if (removals[0]?.record.member) collectOldGarbageAfter(removals.length);
    if (wasFull) this.fill();
    else this.fillInTime();
  }
}
