import type { Store } from '../../store/store.ts';
import { PackedTable, sortable, Table, textKey } from '../../store/table.ts';
import { Totals } from './totals.ts';
import { recordPacking } from './codec.ts';
import { isLeaving, isSending, type FileRecord } from './record.ts';

/** Index names. An index maps keys that sort in the order of work to paths. */
export const FINISH = 'finish';
export const ATTENTION = 'attention';
export const heldIndex = (cause: string): string => `held/${cause}`;
export const freshIndex = (destination: string): string => `fresh/${destination}`;
export const retryIndex = (destination: string): string => `retry/${destination}`;

/** The stored counts of an instance, whether or not it runs. */
export const totalsOf = (store: Store, instance: string): Totals =>
  new Totals(new Table(store, 'instance', instance, 'ledger'));

/** The records of an instance, by the `textKey` of their paths. */
export const filesOf = (store: Store, instance: string): Table<FileRecord> =>
  new PackedTable(recordPacking, store, 'instance', instance, 'files');

/** One instance's file records. Its indexes and counters follow from the records, and change only here. */
export class FileTable {
  readonly totals: Totals;
  /** Hears of each change to a claimed record, in time to share its commit. */
  onClaimed: ((path: string) => void) | undefined;
  private readonly files: Table<FileRecord>;
  private readonly indexes: Table<string>;
  /** FileTable that are being worked on, so that each step need not read and parse them again. */
  private readonly inHand = new Map<string, FileRecord>();

  constructor(
    readonly store: Store,
    private readonly instance: string,
    readonly destinations: readonly string[],
    /** Ends walks. */
    readonly stopping: AbortSignal,
  ) {
    this.totals = totalsOf(store, instance);
    this.files = filesOf(store, instance);
    this.indexes = this.table('index');
  }

  table<Value>(...name: string[]): Table<Value> {
    return new Table(this.store, 'instance', this.instance, ...name);
  }

  index(name: string): Table<string> {
    return this.table('index', name);
  }

  get(path: string): FileRecord | undefined {
    return this.inHand.get(path) ?? this.files.get(textKey(path));
  }

  /** `before` must be the record as it stands. */
  replace(before: FileRecord | undefined, after: FileRecord): void {
    this.files.put(textKey(after.path), after);
    if (this.inHand.has(after.path)) this.inHand.set(after.path, after);
    this.account(before, after);
    if (after.claim) this.onClaimed?.(after.path);
  }

  remove(record: FileRecord): void {
    this.files.remove(textKey(record.path));
    this.inHand.delete(record.path);
    this.account(record, undefined);
    if (record.claim) this.onClaimed?.(record.path);
  }

  /** Keeps a record in memory until `putDown`. It must be the record as it stands. */
  pickUp(record: FileRecord): void {
    this.inHand.set(record.path, record);
  }

  putDown(path: string): void {
    this.inHand.delete(path);
  }

  /** The record that an index entry stands for, unless that is another version's. */
  resolve(key: string, path: string): FileRecord | undefined {
    const record = this.get(path);
    return record && key.endsWith(sortable(record.id)) ? record : undefined;
  }

  walk(visit: (record: FileRecord) => void): Promise<void> {
    return this.files.walk(visit, this.stopping);
  }

  /** Rebuilds the indexes if the destinations have changed, passing each record through `adapt`. */
  async reindex(adapt: (record: FileRecord) => void): Promise<void> {
    const destinations = [...this.destinations].sort().join();
    if (this.totals.indexedFor === destinations) return;
    this.totals.indexedFor = undefined;
    await this.indexes.walk((_, key) => this.indexes.remove(key));
    await this.files.walk((record) => {
      for (const entry of this.entriesOf(record)) this.indexes.put(entry, record.path);
      adapt(record);
    });
    this.totals.indexedFor = destinations;
  }

  private account(before: FileRecord | undefined, after: FileRecord | undefined): void {
    const stale = this.entriesOf(before);
    const wanted = this.entriesOf(after);
    for (const entry of stale) if (!wanted.includes(entry)) this.indexes.remove(entry);
    if (before) this.totals.add(before.state, -1, before.version.size);
    if (before?.cleanup?.cause) this.totals.add(before.cleanup.cause, -1, before.version.size);
    if (!after) return;
    if (after.cleanup?.cause) this.totals.add(after.cleanup.cause, 1, after.version.size);
    for (const entry of wanted) if (!stale.includes(entry)) this.indexes.put(entry, after.path);
    this.totals.add(after.state, 1, after.version.size);
  }

  private entriesOf(record: FileRecord | undefined): string[] {
    if (!record) return [];
    const { state, cleanup, claim } = record;
    const id = sortable(record.id);
    const entries: string[] = [];
    for (const destination of isSending(record) && !claim ? this.destinations : []) {
      const leg = record.legs[destination];
      if (leg?.failure) entries.push(`${retryIndex(destination)}/${sortable(leg.failure.dueAt)}${id}`);
      else if (!leg?.done) {
        entries.push(`${freshIndex(destination)}/${sortable(record.queuedAt)}${sortable(record.version.mtimeMs)}${id}`);
      }
    }
    if (isLeaving(record)) entries.push(`${FINISH}/${sortable(cleanup?.dueAt ?? 0)}${id}`);
    if (cleanup?.cause) entries.push(`${heldIndex(cleanup.cause)}/${id}`);
    if (state === 'failed' || state === 'exhausted' || state === 'cleanup_failed') {
      entries.push(`${ATTENTION}/${state}/${id}`);
    }
    return entries;
  }
}
