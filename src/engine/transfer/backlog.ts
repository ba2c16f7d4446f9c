import { FilePayload, type FileDependencies } from '../payload/file.ts';
import type { Payload } from '../payload/payload.ts';
import type { Cursor } from '../queue/cursor.ts';
import { INDEX } from '../queue/file-table.ts';
import type { FileRecord } from '../queue/record.ts';

/** Bounds the search for a payload that fits, and the memory of those that do not. */
const MOST_PASSED_OVER = 1000;

/** The files that one destination lacks: which go next, and as what payload. */
export class Backlog {
  /** The payloads that an allowance has no room for, by key, with what each needs. */
  readonly passedOver = new Map<string, number>();
  private readonly retries: Cursor;
  private readonly oldest: Cursor;
  private readonly newest: Cursor;
  private untried: Cursor;
  private probes = 0;

  constructor(
    private readonly dependencies: FileDependencies,
    private readonly destination: string,
    running: { has(key: string): boolean },
  ) {
    const { queue } = dependencies;
    const busy = { has: (key: string) => running.has(key) || this.passedOver.has(key) };
    this.retries = queue.cursor(INDEX.retries(destination), busy);
    this.oldest = queue.cursor(INDEX.untried(destination), busy);
    this.newest = queue.cursor(INDEX.untried(destination), busy, true);
    this.untried = this.oldest;
  }

  /** Files queued after `releasedUpTo` are left out. */
  rewind(order: 'oldest' | 'newest', releasedUpTo: number): void {
    this.retries.rewind();
    this.oldest.rewind(releasedUpTo);
    this.newest.rewind(releasedUpTo);
    this.untried = this[order];
  }

  /** Milliseconds until a payload is due: Infinity if there is none. */
  dueIn(): number {
    if (this.passedOver.size >= MOST_PASSED_OVER) return Infinity;
    if (this.untried.nextDue() !== undefined) return 0;
    return Math.max(0, (this.retries.nextDue() ?? Infinity) - this.dependencies.queue.clock.now());
  }

  /** Probes come from both ends in turn, so that a run of files which are refused does not pass for an outage. */
  take(probe: boolean): Payload | undefined {
    const end = probe ? (this.probes++ % 2 === 0 ? this.oldest : this.newest) : undefined;
    const record = end?.take() ?? this.retries.take(this.dependencies.queue.clock.now()) ?? this.untried.take();
    return record && this.payloadOf(record);
  }

  payloadOf(record: FileRecord): Payload {
    return new FilePayload(this.dependencies, this.destination, record);
  }
}
