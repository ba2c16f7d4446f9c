import type { Table } from '../../store/table.ts';
import type { Tally } from '../status.ts';
import type { Cleanup, FileState } from './record.ts';

type Counted = FileState | NonNullable<Cleanup['cause']> | 'replicated' | 'givenUp' | 'quarantined' | 'archived';

export interface TotalsData {
  tallies: Partial<Record<Counted, Tally>>;
  lastId: number;
  latestDue: number;
  latestQueuedAt: number;
  sendingMs: number;
  /** Epoch ms. */
  lastReplicatedAt?: number;
  /** The destination keys that the indexes were built for. */
  indexedFor?: string;
}

const KEY = 'totals';
const NONE: Tally = { count: 0, bytes: 0 };

/** An instance's counters and clocks. Each change is committed together with the records that caused it. */
export class Totals {
  private readonly entry: { put(data: TotalsData): void };
  private readonly data: TotalsData;
  private readonly clockOffset: number;
  private sendingSince: number | undefined;

  constructor(table: Table<TotalsData>) {
    this.entry = table.entry(KEY);
    // Ids start from the time, so that a store made anew does not reuse those in the names of files set aside.
    this.data = table.get(KEY) ?? {
      tallies: {},
      lastId: Date.now() * 1000,
      latestDue: 0,
      latestQueuedAt: 0,
      sendingMs: 0,
    };
    this.clockOffset = this.data.latestDue - performance.now();
  }

  tally(kind: Counted): Tally {
    return this.data.tallies[kind] ?? NONE;
  }

  count(...kinds: Counted[]): number {
    return kinds.reduce((sum, kind) => sum + this.tally(kind).count, 0);
  }

  add(kind: Counted, sign: 1 | -1, size: number): void {
    const { count, bytes } = this.tally(kind);
    this.data.tallies[kind] = { count: count + sign, bytes: bytes + sign * size };
    this.save();
  }

  addReplicated(size: number): void {
    this.data.lastReplicatedAt = Date.now();
    this.add('replicated', 1, size);
  }

  get lastReplicatedAt(): number | undefined {
    return this.data.lastReplicatedAt;
  }

  nextId(): number {
    this.save();
    return ++this.data.lastId;
  }

  /** A `queuedAt` that no file is past, even if the clock has stepped back. */
  get latestQueuedAt(): number {
    return Math.max(this.data.latestQueuedAt, Date.now());
  }

  noteQueued(queuedAt: number): void {
    this.data.latestQueuedAt = Math.max(this.data.latestQueuedAt, queuedAt);
  }

  /** The retry clock. It ignores the wall clock, and starts where every earlier retry is due. */
  now(): number {
    return this.clockOffset + performance.now();
  }

  dueIn(delayMs: number): number {
    const dueAt = Math.floor(this.now() + delayMs);
    this.data.latestDue = Math.max(this.data.latestDue, dueAt);
    this.save();
    return dueAt;
  }

  /** How long the instance has been free to send, over all its runs. Retry budgets are spent in this time. */
  sendingTime(): number {
    this.setSending(this.sendingSince !== undefined);
    return Math.floor(this.data.sendingMs);
  }

  setSending(sending: boolean): void {
    const now = performance.now();
    this.data.sendingMs += now - (this.sendingSince ?? now);
    this.sendingSince = sending ? now : undefined;
  }

  get indexedFor(): string | undefined {
    return this.data.indexedFor;
  }

  set indexedFor(destinations: string | undefined) {
    this.data.indexedFor = destinations;
    this.save();
  }

  private save(): void {
    this.entry.put(this.data);
  }
}
