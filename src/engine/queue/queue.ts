import type { CompletionSettings } from '../../config/settings.ts';
import { sortable, type Table } from '../../store/table.ts';
import type { Counters } from '../counters.ts';
import { looksAlike, sameVersion, type Version } from '../version.ts';
import type { Checkpoint, Cleanup, Delivery, Exhaustion, Failure, FileRecord, Hold, Leg } from './record.ts';
import { failuresOf, isSending, mapLegs, revise, withLeg } from './record.ts';
import { serverOf } from './destination-key.ts';
import { ATTENTION, type FileTable } from './file-table.ts';

const AT_ONCE: Cleanup = { attempts: 0, dueAt: 0, lastError: '' };

/** Every change of state that a file can go through. Each takes the record as it stands, and is atomic. */
export class Queue {
  constructor(
    readonly records: FileTable,
    private readonly completion: CompletionSettings,
    /** Whether files that were kept are to be looked for at their destinations again. */
    private readonly auditKept: boolean,
    private readonly counters: Counters,
  ) {}

  /** Brings what an earlier run left into line with the destinations in force. */
  async open(): Promise<void> {
    const { destinations } = this.records;
    await this.records.reindex((record) => {
      if (!isSending(record) && record.state !== 'confirmed' && record.state !== 'cleanup_failed') return;
      const legs = Object.entries(record.legs).filter(([destination, leg]) => {
        if (!destinations.includes(destination) && leg?.checkpoint) this.abandon(destination, leg.checkpoint);
        return destinations.includes(destination);
      });
      this.advance(record, revise(record, { legs: Object.fromEntries(legs) }));
    });
  }

  /** The record, if it is still the one for this version. */
  current({ path, id }: FileRecord): FileRecord | undefined {
    const record = this.records.get(path);
    return record?.id === id ? record : undefined;
  }

  /** Whether a record stands for this very version, so that there is nothing new to queue. */
  covers(record: FileRecord | undefined, version: Version): boolean {
    if (record?.claim) return true;
    if (!record || record.state === 'changed' || !sameVersion(record.version, version)) return false;
    return record.state !== 'kept' || (!this.auditKept && this.isEverywhere(record));
  }

  /** Queues a version in place of any earlier one. Tells whether it looks like new content. */
  offer(path: string, version: Version, queuedAt: number, earlier: FileRecord | undefined): boolean {
    const record = revise({ path, id: this.records.totals.nextId(), version, queuedAt, state: 'queued', legs: {} });
    this.records.totals.noteQueued(queuedAt);
    if (!earlier) {
      this.records.replace(undefined, record);
      return true;
    }
    const alike = looksAlike(earlier.version, version);
    const resumable = alike && earlier.version.ctimeMs === version.ctimeMs;
    if (!resumable) this.abandonUploads(earlier);
    const legs = mapLegs(earlier, ({ delivery, checkpoint }) => (resumable ? { delivery, checkpoint } : { delivery }));
    const counted = alike ? earlier.counted : undefined;
    const audit = (earlier.counted && this.auditKept) || undefined;
    this.records.replace(earlier, revise(record, { legs, counted, audit }));
    return !alike;
  }

  checkpoint(record: FileRecord, destination: string, checkpoint: Checkpoint | undefined): void {
    this.records.replace(record, withLeg(record, destination, { ...record.legs[destination], checkpoint }));
  }

  paused(record: FileRecord, destination: string, gained: boolean): void {
    const leg = record.legs[destination];
    const pauses = gained ? 0 : (leg?.pauses ?? 0) + 1;
    this.records.replace(record, withLeg(record, destination, { ...leg, pauses }));
  }

  /** `sent` is false if the destination had these bytes from us already. */
  delivered(sentRecord: FileRecord, destination: string, delivery: Delivery, sent: boolean): void {
    const record = this.records.get(sentRecord.path);
    if (!record) return;
    if (record.id === sentRecord.id && isSending(record)) {
      // If a job joined a transfer that compared no checksum, another attempt has yet to.
      const leg: Leg = delivery.unproven && record.claim?.job ? { delivery } : { done: true, delivery };
      const next = withLeg(record, destination, leg);
      this.advance(record, sent && next.counted ? revise(next, { counted: undefined }) : next);
    } else if (!record.legs[destination]?.done) {
      // It proves nothing about a later version, but lets one that only grew take its place.
      this.records.replace(record, withLeg(record, destination, { ...record.legs[destination], delivery }));
    }
  }

  failed(record: FileRecord, destination: string, failure: Failure): void {
    this.advance(record, withLeg(record, destination, { ...record.legs[destination], failure }));
  }

  exhaust(record: FileRecord, exhaustion: Exhaustion): void {
    this.abandonUploads(record);
    const { onExhausted, failedDir } = this.completion;
    const cleanup = onExhausted === 'quarantine' && failedDir !== undefined ? AT_ONCE : undefined;
    if (!cleanup) this.counters.files.retained++;
    if (record.state !== 'exhausted') {
      this.records.totals.add('givenUp', 1, record.version.size);
      this.counters.files.givenUp++;
    }
    const legs = mapLegs(record, ({ done, delivery }) => ({ done, delivery }));
    this.records.replace(record, revise(record, { state: 'exhausted', legs, exhaustion, cleanup }));
  }

  changed(record: FileRecord): void {
    this.records.replace(record, revise(record, { state: 'changed', cleanup: undefined }));
  }

  postponeCleanup(record: FileRecord, cleanup: Cleanup, givenUp: boolean): void {
    const state = givenUp && record.state === 'confirmed' ? 'cleanup_failed' : record.state;
    this.records.replace(record, revise(record, { state, cleanup }));
  }

  /** The source must stay for now. It counts as replicated, since the wait can be long. */
  hold(record: FileRecord, cause: Hold, heldMs: number): void {
    const cleanup = { attempts: 0, lastError: '', dueAt: this.records.totals.dueIn(heldMs), cause, heldMs };
    if (record.exhaustion) return this.records.replace(record, revise(record, { cleanup }));
    this.count(record);
    this.records.replace(record, revise(record, { state: 'confirmed', cleanup, counted: true }));
  }

  /** What held the source may have ended, so it is looked at again now. */
  reconsider(record: FileRecord): void {
    const { cleanup } = record;
    if (cleanup?.heldMs && cleanup.dueAt > 0) this.postponeCleanup(record, { ...cleanup, dueAt: 0 }, false);
  }

  /** We moved the file and put it back, which altered its change time alone. */
  restamp(record: FileRecord, version: Version): void {
    this.records.replace(record, revise(record, { version }));
  }

  /** The source is proven gone, after every destination confirmed it. */
  finished(record: FileRecord): void {
    this.count(record);
    this.forget(record);
  }

  forget(gone: FileRecord): void {
    const record = this.current(gone);
    if (!record) return;
    this.abandonUploads(record);
    this.records.remove(record);
  }

  /** Gives a file a fresh retry budget and puts it back in line. */
  retry(record: FileRecord): void {
    const legs = mapLegs(record, (leg): Leg => ({ ...leg, failure: undefined }));
    this.advance(record, revise(record, { legs, exhaustion: undefined }));
  }

  /** Retries the files that need attention and pass `wanted`. Returns how many. */
  async retryAll(wanted: (record: FileRecord) => boolean): Promise<number> {
    let count = 0;
    await this.records.index(ATTENTION).walk((path) => {
      const record = this.records.get(path);
      if (!record || !wanted(record)) return;
      this.retry(record);
      count++;
    }, this.records.stopping);
    return count;
  }

  /** Checkpoints of uploads that will not be finished, until the destination has discarded them. */
  litter(destination: string): Table<Checkpoint> {
    return this.records.table('litter', serverOf(destination));
  }

  abandon(destination: string, checkpoint: Checkpoint): void {
    this.litter(destination).put(sortable(this.records.totals.nextId()), checkpoint);
  }

  abandonUploads(record: FileRecord): void {
    for (const [destination, leg] of Object.entries(record.legs)) {
      if (leg?.checkpoint) this.abandon(destination, leg.checkpoint);
    }
  }

  /** Stores a record in the state that its legs call for. Nothing else confirms a file. */
  private advance(before: FileRecord, after: FileRecord): void {
    if (!this.isEverywhere(after)) {
      const state = failuresOf(after).length > 0 ? 'failed' : 'queued';
      this.records.replace(before, revise(after, { state, cleanup: undefined }));
    } else if (this.completion.onSuccess === 'keep') {
      this.count(after);
      this.records.replace(before, revise(after, { state: 'kept', cleanup: undefined, counted: true }));
    } else this.records.replace(before, revise(after, { state: 'confirmed', cleanup: undefined }));
  }

  private isEverywhere({ legs }: FileRecord): boolean {
    return this.records.destinations.every((destination) => legs[destination]?.done);
  }

  private count(record: FileRecord): void {
    if (record.counted) return;
    this.records.totals.addReplicated(record.version.size);
    this.counters.files.replicated++;
    this.counters.files.bytes += record.version.size;
  }
}
