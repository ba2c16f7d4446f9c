import { Cursor } from '../queue/cursor.ts';
import type { FileRecord } from '../queue/record.ts';
import { freshIndex, retryIndex, type FileTable } from '../queue/file-table.ts';

/** The files that one destination lacks, and which of them goes next. */
export class Backlog {
  private readonly retries: Cursor;
  private readonly oldest: Cursor;
  private readonly newest: Cursor;
  private fresh: Cursor;
  private probes = 0;

  constructor(
    private readonly records: FileTable,
    destination: string,
    running: { has(path: string): boolean },
  ) {
    this.retries = new Cursor(records, retryIndex(destination), running);
    this.oldest = new Cursor(records, freshIndex(destination), running);
    this.newest = new Cursor(records, freshIndex(destination), running, true);
    this.fresh = this.oldest;
  }

  /** Files queued after `releasedUpTo` are left out. */
  rewind(order: 'oldest' | 'newest', releasedUpTo: number): void {
    this.retries.rewind();
    this.oldest.rewind(releasedUpTo);
    this.newest.rewind(releasedUpTo);
    this.fresh = this[order];
  }

  /** Milliseconds until a file is due: Infinity if there is none. */
  dueIn(): number {
    if (this.fresh.nextDue() !== undefined) return 0;
    return Math.max(0, (this.retries.nextDue() ?? Infinity) - this.records.totals.now());
  }

  take(): FileRecord | undefined {
    return this.retries.take(this.records.totals.now()) ?? this.fresh.take();
  }

  /** Probes come from both ends in turn, so that a run of files which are refused does not pass for an outage. */
  takeProbe(): FileRecord | undefined {
    const end = this.probes++ % 2 === 0 ? this.oldest : this.newest;
    return end.take() ?? this.take();
  }
}
