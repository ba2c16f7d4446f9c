import { createHash } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { osPath } from '../fs/byte-names.ts';
import type { Entry, Page, Store, Urgency } from './store.ts';

const WALK_PAGE = 250;

/** The values of one type, under one prefix of the store. */
export class Table<Value> {
  private readonly prefix: string;

  constructor(
    private readonly store: Store,
    ...name: string[]
  ) {
    this.prefix = `${name.join('/')}/`;
  }

  get(key: string): Value | undefined {
    return this.store.get(this.prefix + key) as Value | undefined;
  }

  put(key: string, value: Value, urgency?: Urgency): void {
    this.store.set(this.prefix + key, value, urgency);
  }

  remove(key: string, urgency?: Urgency): void {
    this.store.set(this.prefix + key, undefined, urgency);
  }

  isDurable(key: string): boolean {
    return this.store.isDurable(this.prefix + key);
  }

  isPending(key: string): boolean {
    return this.store.isPending(this.prefix + key);
  }

  /** As of the last commit. */
  page(page: Page): Entry<Value>[] {
    return this.store.page(this.prefix, page) as Entry<Value>[];
  }

  uncommittedKeys(): string[] {
    return this.store.uncommittedKeys(this.prefix);
  }

  /** Visits every entry with its current value, in bounded memory and without holding up the event loop. */
  walk(visit: (value: Value, key: string) => unknown, signal?: AbortSignal): Promise<void> {
    return this.walkCommitted((_, key) => {
      const value = this.get(key);
      return value === undefined ? undefined : visit(value, key);
    }, signal);
  }

  /** As `walk`, with each entry as it is stored on disk, even if it has been changed or removed since. */
  async walkCommitted(visit: (stored: unknown, key: string) => unknown, signal?: AbortSignal): Promise<void> {
    await this.store.commit();
    for (let after: string | undefined; !signal?.aborted;) {
      const entries = this.store.page(this.prefix, { after, limit: WALK_PAGE });
      for (const { key, value } of entries) {
        const visiting = visit(value, key);
        if (visiting instanceof Promise) await visiting;
      }
      if (entries.length < WALK_PAGE) return;
      after = entries.at(-1)?.key;
      await nextTurn();
      await this.store.room();
    }
  }
}

export interface Encoding<Value> {
  pack(value: Value, key: string): unknown;
  unpack(stored: unknown, key: string): Value;
}

/** A table whose values are stored in a smaller form. */
export class EncodedTable<Value> extends Table<Value> {
  constructor(
    private readonly encoding: Encoding<Value>,
    store: Store,
    ...name: string[]
  ) {
    super(store, ...name);
  }

  override get(key: string): Value | undefined {
    const stored = super.get(key);
    return stored === undefined ? undefined : this.encoding.unpack(stored, key);
  }

  override put(key: string, value: Value, urgency?: Urgency): void {
    super.put(key, this.encoding.pack(value, key) as Value, urgency);
  }

  override page(page: Page): Entry<Value>[] {
    return super.page(page).map(({ key, value }) => ({ key, value: this.encoding.unpack(value, key) }));
  }
}

/** A number as part of a key, so that keys sort as the numbers do. */
export function sortable(value: number): string {
  const whole = Math.max(0, Math.floor(value));
  // In two halves, since only small integers convert quickly.
  const high = Math.floor(whole / 2 ** 25);
  return (high | 0).toString(32).padStart(6, '0') + ((whole - high * 2 ** 25) | 0).toString(32).padStart(5, '0');
}

/** The number that a key starts with. */
export function leadingNumber(key: string): number {
  return parseInt(key.slice(0, 11), 32);
}

/** LMDB's keys are shorter than a path may be, and control characters have a meaning in them. */
export function textKey(path: string): string {
  return path.length <= 300 && !/[\p{Cc}\p{Cs}]/u.test(path)
    ? path
    : `/${createHash('sha256').update(osPath(path)).digest('hex')}`;
}

/** Changes a row's entries in an index from `before` to `after`, and writes only those that differ. */
export function updateIndex(
  index: Table<string>,
  row: string,
  before: string[],
  after: string[],
  urgency?: Urgency,
): void {
  for (const entry of before) if (!after.includes(entry)) index.remove(entry, urgency);
  for (const entry of after) if (!before.includes(entry)) index.put(entry, row, urgency);
}
