import { setImmediate as nextTurn, setTimeout as delay } from 'node:timers/promises';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { TokenBucket } from '../common/token-bucket.ts';
import { write } from './database.ts';
import { StoreLocation } from './location.ts';
import { MappedPages } from './mapped-pages.ts';
import { ROOM_POLL_MS, withRoom } from './recovery.ts';

/** Group commit: spacing commits out saves flash writes and CPU. A short burst, as for one file, does not wait. */
const COMMIT_SPACING_MS = 25;
const COMMIT_BURST = 8;
/** A group of this many writes is bulk work, which can wait twice as long. */
const BULK_WRITES = 64;
const LONGEST_DEFERRAL_MS = 5000;
const RETRY_SPACING_MS = 3000;
const PENDING_LIMIT = 4000;

/**
 * A `deferred` write waits a few seconds for a commit to share, since each commit costs the flash several pages. It
 * suits what a restart can work out again. No write is ever committed before an earlier one.
 */
export type Urgency = 'prompt' | 'deferred';

export interface Entry<Value> {
  readonly key: string;
  readonly value: Value;
}

export interface Page {
  /** The last key of the page before. */
  readonly after?: string;
  readonly limit: number;
  readonly reverse?: boolean;
}

export interface StoreOptions {
  /** The script that checks the store for damage first. */
  readonly reader?: string;
  /** If neither the disk nor memory has room for a new store, wait for some rather than fail. */
  readonly waitForRoom?: boolean;
}

/**
 * JSON values by string key in LMDB. A write is visible to `get` at once and reaches the disk in a group. Writes
 * made in one synchronous run share a transaction. A group that fails stays in memory and is tried again.
 */
export class Store {
  /** Undefined stands for a removal. */
  private pending = new Map<string, unknown>();
  private committing = new Map<string, unknown>();
  private nextCommit: Promise<void> | undefined;
  private lastCommit = Promise.resolve();
  private readonly commitRate = new TokenBucket(COMMIT_BURST, 1000 / COMMIT_SPACING_MS);
  private endWait: (() => void) | undefined;
  private deferral: NodeJS.Timeout | undefined;
  private lastWrites = 0;
  private failing = false;
  private closed = false;
  private readonly mappedPages = new MappedPages();
  private readonly listeners = new Set<() => void>();
  private readonly roomPoll: NodeJS.Timeout | undefined;

  private constructor(private readonly location: StoreLocation) {
    // Each commit tries the move to disk. Poll as well, since space may be freed while there is nothing to commit.
    if (location.inMemory) this.roomPoll = setInterval(() => this.schedule(), ROOM_POLL_MS).unref();
  }

  static async open(directory: string, { reader, waitForRoom = false }: StoreOptions = {}): Promise<Store> {
    return new Store(await withRoom(directory, waitForRoom, () => StoreLocation.open(directory, reader)));
  }

  /** Describes the damage, if this store replaces a damaged one. */
  get damage(): string | undefined {
    return this.location.damage;
  }

  /** The disk is full. */
  get shortOfRoom(): boolean {
    return this.location.shortOfRoom;
  }

  /** Whether no commit is due or under way. Deferred writes may still be waiting. */
  get settled(): boolean {
    return !this.nextCommit && this.committing.size === 0;
  }

  get(key: string): unknown {
    if (this.pending.has(key)) return this.pending.get(key);
    if (this.committing.has(key)) return this.committing.get(key);
    this.used(1);
    return this.location.db.get(key);
  }

  /** Whether the last write to this key is on disk. */
  isDurable(key: string): boolean {
    return !this.pending.has(key) && !this.committing.has(key);
  }

  /** Whether the last write to this key is in the group that is still open. */
  isPending(key: string): boolean {
    return this.pending.has(key);
  }

  set(key: string, value: unknown, urgency: Urgency = 'prompt'): void {
    this.pending.set(key, value);
    if (this.nextCommit) return;
    if (urgency === 'prompt' || this.pending.size >= BULK_WRITES) this.schedule();
    else this.deferral ??= setTimeout(() => this.schedule(), LONGEST_DEFERRAL_MS).unref();
  }

  /** Entries under a prefix that ends in `/`, as of the last commit. */
  page(prefix: string, { after, limit, reverse = false }: Page): Entry<unknown>[] {
    const beyond = `${prefix.slice(0, -1)}0`;
    const [first, end] = reverse ? [beyond, prefix] : [prefix, beyond];
    const start = after === undefined ? first : prefix + after;
    const entries: Entry<unknown>[] = [];
    for (const { key, value } of this.location.db.getRange({ start, end, limit, reverse, exclusiveStart: true })) {
      entries.push({ key: key.slice(prefix.length), value });
    }
    this.used(entries.length);
    return entries;
  }

  /** The keys under a prefix whose last write `page` may not show yet. */
  uncommittedKeys(prefix: string): string[] {
    const keys = [...this.committing.keys(), ...this.pending.keys()];
    return keys.filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length));
  }

  /** Resolves once every write so far is on disk. */
  commit(): Promise<void> {
    if (this.pending.size > 0) this.schedule();
    return this.nextCommit ?? this.lastCommit;
  }

  /** Starts the next commit without waiting for more writes to join its group. */
  flushNow(): void {
    this.endWait?.();
  }

  /** Backpressure for bulk writers: waits for a commit if too many writes are pending. */
  async room(): Promise<void> {
    if (this.pending.size > PENDING_LIMIT) await this.commit();
  }

  /** Returns the function that ends the subscription. */
  onCommit(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  async close(): Promise<void> {
    const lastCommit = this.commit();
    this.closed = true;
    clearInterval(this.roomPoll);
    this.listeners.clear();
    // A failure has been logged, and what it loses is found again by the next scan.
    await Promise.allSettled([lastCommit]);
    await this.location.close();
  }

  private used(entries: number): void {
    this.mappedPages.used(entries);
    if (this.committing.size === 0) this.mappedPages.trim();
  }

  private schedule(): void {
    if (this.nextCommit || this.closed) return;
    clearTimeout(this.deferral);
    this.deferral = undefined;
    this.nextCommit = this.commitAfter(this.lastCommit);
    this.nextCommit.catch((error: unknown) => this.failed(error));
  }

  private async commitAfter(previous: Promise<void>): Promise<void> {
    const forced = new Promise<void>((resolve) => (this.endWait = resolve));
    await Promise.allSettled([previous]);
    await this.location.maintain();
    if (!this.location.inMemory) clearInterval(this.roomPoll);
    // Tokens are taken only if they are due within one spacing, so a forced commit does not delay later ones.
    const tokens = this.lastWrites < BULK_WRITES ? 1 : 2;
    const wait = this.commitRate.reserve(tokens, tokens * COMMIT_SPACING_MS) ?? tokens * COMMIT_SPACING_MS;
    if (this.failing) await delay(RETRY_SPACING_MS);
    else await (wait ? Promise.race([delay(wait), forced.then(() => nextTurn())]) : nextTurn());
    this.lastCommit = this.commit();
    this.nextCommit = undefined;
    this.committing = this.pending;
    this.lastWrites = this.pending.size;
    this.pending = new Map();
    try {
      await write(this.location.db, this.committing);
    } catch (error) {
      this.pending = new Map([...this.committing, ...this.pending]);
      throw error;
    } finally {
      this.committing = new Map();
    }
    this.used(this.lastWrites);
    // Notify synchronously, so that no reader sees the group as durable while it caches a page read before the commit.
    this.committed();
  }

  private committed(): void {
    if (this.failing) log.info('The state database can be written again');
    this.failing = false;
    for (const listener of this.listeners) listener();
  }

  private failed(error: unknown): void {
    if (!this.failing) log.error(`${messageOf(error)}. No file is removed until it can be written.`);
    this.failing = true;
    this.schedule();
  }
}
