import type { Egress } from '../destination.ts';
import type { BundleDependencies } from '../payload/bundle.ts';
import { FilePayload } from '../payload/file.ts';
import { loadPacking, NO_PACKING } from '../payload/packing.ts';
import type { Payload } from '../payload/payload.ts';
import type { Cursor } from '../queue/cursor.ts';
import { INDEX } from '../queue/file-table.ts';
import type { FileRecord } from '../queue/record.ts';
import type { Bundler } from './bundler.ts';

/** Bounds the search for a payload that fits, and the memory of those that do not. */
const MOST_PASSED_OVER = 1000;

export interface BacklogDependencies extends BundleDependencies {
  /** What a whole period of the allowances permits. */
  readonly allowanceBytes: () => number;
}

/** The files that one destination lacks: which go next, and as what payload. */
export class Backlog {
  /** The payloads that an allowance has no room for, by key, with what each needs. */
  readonly passedOver = new Map<string, number>();
  /** Present if the egress bundles, or did and has bundles left to finish. */
  bundler: Bundler | undefined;
  private readonly busy: { has(key: string): boolean };
  private readonly retries: Cursor;
  private readonly oldest: Cursor;
  private readonly newest: Cursor;
  private untried: Cursor;
  private probes = 0;
  private packing = NO_PACKING;
  private held = true;

  constructor(
    private readonly dependencies: BacklogDependencies,
    private readonly egress: Egress,
    private readonly running: { has(key: string): boolean },
  ) {
    const { queue } = dependencies;
    this.busy = { has: (key) => running.has(key) || this.passedOver.has(key) };
    const taken = { has: (path: string) => this.busy.has(path) || (this.bundler?.reserved.has(path) ?? false) };
    this.retries = queue.cursor(INDEX.retries(egress.key), taken);
    this.oldest = queue.cursor(INDEX.untried(egress.key), taken);
    this.newest = queue.cursor(INDEX.untried(egress.key), taken, true);
    this.untried = this.oldest;
  }

  async open(): Promise<void> {
    const { dependencies, egress } = this;
    this.packing = await loadPacking(egress.settings);
    const stored = await dependencies.bundles.load((destination) => destination === egress.key);
    if (!egress.settings.bundle && stored.length === 0) return;
    this.bundler = new (await import('./bundler.ts')).Bundler(
      dependencies,
      egress,
      this.packing,
      this.running,
      this.busy,
      stored,
    );
    await this.bundler.bundledNames.load();
  }

  /** Files queued after `releasedUpTo` are left out. */
  rewind(order: 'oldest' | 'newest', releasedUpTo: number): void {
    this.held = releasedUpTo === 0;
    this.retries.rewind();
    if (this.bundler) this.oldest.rewindAtEnd(releasedUpTo);
    else this.oldest.rewind(releasedUpTo);
    this.newest.rewind(releasedUpTo);
    this.untried = this[order];
    // A release with an end lets no more files come.
    if (releasedUpTo !== Infinity) this.flush(releasedUpTo);
  }

  /** The files queued up to this time wait for no bundle to fill. */
  flush(queuedUpTo: number): void {
    if (this.bundler) this.bundler.flushUpTo = Math.max(this.bundler.flushUpTo, queuedUpTo);
  }

  /** Milliseconds until a payload is due: Infinity if there is none. */
  dueIn(): number {
    if (this.passedOver.size >= MOST_PASSED_OVER || (this.held && this.bundler)) return Infinity;
    const untriedIn = this.bundler?.dueIn(this.untried) ?? (this.untried.nextDue() === undefined ? Infinity : 0);
    if (untriedIn === 0) return 0;
    return Math.min(untriedIn, Math.max(0, (this.retries.nextDue() ?? Infinity) - this.dependencies.queue.clock.now()));
  }

  take(probe: boolean): Payload | undefined {
    const { bundler, untried } = this;
    const next =
      (probe ? this.takeProbe() : undefined) ??
      this.retries.take(this.dependencies.queue.clock.now()) ??
      (bundler ? (bundler.takeRetry() ?? bundler.takeUntried(untried)) : untried.take());
    return next && 'path' in next ? this.payloadOf(next) : next;
  }

  payloadOf(record: FileRecord): Payload {
    return new FilePayload(this.dependencies, this.egress.key, record, this.packing);
  }

  /** Probes vary, so that a run of files which are refused does not pass for an outage. */
  private takeProbe(): Payload | FileRecord | undefined {
    const even = this.probes++ % 2 === 0;
    if (!this.bundler) return (even ? this.oldest : this.newest).take();
    return even ? this.bundler.takeUntried(this.untried) : this.bundler.takeRetry();
  }
}
