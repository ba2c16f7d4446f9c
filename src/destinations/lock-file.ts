import { setTimeout as delay } from 'node:timers/promises';
import pLimit from 'p-limit';
import { backoff } from '../common/backoff.ts';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { withDeadline } from '../common/wait.ts';
import type { LockFile } from '../config/generated/types.ts';
import { Fault, type Destination, type Receipt, type Upload } from '../engine/destination.ts';
import type { Traffic } from '../net/traffic.ts';
import { uploadOf } from './memory-upload.ts';

const MAX_LISTED = 1000;
const TICK_MS = 200;
const RELEASE_RETRY = { baseDelayMs: 2 * TICK_MS, maxDelayMs: 60_000 };
/** A release may have to connect first, on a link that other uploads keep full. */
const RELEASE_TIMEOUT_MS = 60_000;
const CLOSE_TIMEOUT_MS = 2000;

export type Lockable = Destination & Required<Pick<Destination, 'read' | 'remove'>>;

/** Stored before the lock is written, so that a restart knows what to clear away. */
export interface Claim {
  readonly checkpoint?: unknown;
}

export interface Landing {
  /** The lock's name at the destination. */
  readonly name: string;
  readonly author: string;
  readonly node: string;
  /** The files that this destination has yet to get. */
  pending(): string[];
  /** Whether files of the batch may still come, from this node or from one that takes over. */
  isMidBatch(): boolean;
  watermark(): number | undefined;
  claim(): Claim | undefined;
  /** Resolves once this, and every delivery so far, is on disk. */
  store(claim: Claim | undefined): Promise<void>;
}

/** Holds a lock file at a destination from before a batch's first file until after its last. */
export class LockedDestination implements Destination {
  readonly address: string;
  readonly traffic: Traffic | undefined;
  readonly salvages: boolean | undefined;
  private readonly serially = pLimit(1);
  private readonly waiting = new Set<Upload>();
  private readonly closing = new AbortController();
  private readonly releasing: Promise<void>;
  /** The files that the lock names, if this run wrote it. */
  private listed: string[] = [];
  private foreign = { content: '', polls: 0 };

  constructor(
    private readonly inner: Lockable,
    private readonly settings: LockFile,
    private readonly landing: Landing,
  ) {
    this.address = inner.address;
    this.traffic = inner.traffic;
    this.salvages = inner.salvages;
    this.releasing = this.releaseWhenLanded();
  }

  get leastPieceBytes(): number | undefined {
    return this.inner.leastPieceBytes;
  }

  async send(upload: Upload): Promise<Receipt | 'taken'> {
    this.waiting.add(upload);
    await this.serially(() => this.hold(upload).catch(asOutage)).finally(() => this.waiting.delete(upload));
    return this.inner.send(upload).catch((error: unknown) => {
      // During an outage another writer may take the lock over.
      this.listed = [];
      throw error;
    });
  }

  compare(upload: Upload): ReturnType<Destination['compare']> {
    return this.inner.compare(upload);
  }

  locate(name: string): string {
    return this.inner.locate(name);
  }

  discard(checkpoint: unknown, signal: AbortSignal): Promise<void> {
    return this.inner.discard(checkpoint, signal);
  }

  async close(): Promise<void> {
    this.closing.abort();
    await this.releasing;
    await this.release(AbortSignal.timeout(CLOSE_TIMEOUT_MS));
    await this.inner.close();
  }

  private async hold({ content, signal }: Upload): Promise<void> {
    const { inner, landing, settings } = this;
    if (this.listed.some((file) => content.path.endsWith(`/${file}`))) return;
    for (;;) {
      signal.throwIfAborted();
      const found = await inner.read(landing.name, signal);
      if (found !== undefined && !this.isOurs(found)) {
        if (found !== this.foreign.content) this.foreign = { content: found, polls: 0 };
        if (this.foreign.polls++ < settings.retries) {
          await this.wait(signal);
          continue;
        }
        log.warn(`Taking over ${inner.locate(landing.name)}, which another writer has left unchanged`);
      }
      if (await this.write(found !== undefined, signal)) return;
      await this.wait(signal);
    }
  }

  /** Waits for the retry delay, and keeps the waiting uploads from timing out as stalled. */
  private async wait(signal: AbortSignal): Promise<void> {
    for (let left = this.settings.retryDelay; left > 0 && !signal.aborted; left -= TICK_MS) {
      for (const upload of this.waiting) upload.alive();
      await delay(Math.min(left, TICK_MS));
    }
  }

  private async write(overwrite: boolean, signal: AbortSignal): Promise<boolean> {
    const { inner, landing } = this;
    const { name, author, node } = landing;
    const files = landing.pending();
    const lock = { name: 'lock', author, node, files: files.slice(0, MAX_LISTED), wm: landing.watermark() ?? null };
    await this.discardPart(signal);
    await landing.store({});
    const save = (checkpoint: unknown): Promise<void> => landing.store({ checkpoint });
    const upload = uploadOf(Buffer.from(`${JSON.stringify(lock)}\n`), { name, overwrite, signal, save });
    if ((await inner.send(upload)) === 'taken') return false;
    this.listed = files;
    this.foreign = { content: '', polls: 0 };
    return true;
  }

  private async releaseWhenLanded(): Promise<void> {
    const { signal } = this.closing;
    for (let failures = 0; ;) {
      const wait = failures === 0 ? TICK_MS : backoff(RELEASE_RETRY, failures);
      await Promise.allSettled([delay(wait, undefined, { signal, ref: false })]);
      if (signal.aborted) return;
      if (!this.landing.claim()) continue;
      const done = await withDeadline(RELEASE_TIMEOUT_MS, signal, (limited) => this.release(limited));
      failures = done ? 0 : failures + 1;
    }
  }

  /** Removes our lock if its batch has landed. False if that failed. */
  private release(signal: AbortSignal): Promise<boolean> {
    const { inner, landing } = this;
    return this.serially(async () => {
      const claim = landing.claim();
      if (!claim || landing.pending().length > 0) return true;
      this.listed = [];
      if (landing.isMidBatch()) return true;
      // Readers may take the files away once the lock is gone, so a crash must not send them again.
      await landing.store(claim);
      await this.discardPart(signal);
      const found = await inner.read(landing.name, signal);
      if (found !== undefined && this.isOurs(found)) await inner.remove(landing.name, signal);
      await landing.store(undefined);
      return true;
    }).catch((error: unknown) => {
      // `close` aborts this attempt and then makes its own, so there is nothing to report.
      if (signal.aborted && signal.reason === this.closing.signal.reason) return false;
      log.warn(`Cannot remove ${inner.locate(landing.name)} yet: ${messageOf(error)}`);
      return false;
    });
  }

  private async discardPart(signal: AbortSignal): Promise<void> {
    const checkpoint = this.landing.claim()?.checkpoint;
    if (checkpoint) await this.inner.discard(checkpoint, signal);
  }

  private isOurs(found: string): boolean {
    const { author, node } = this.landing;
    return found.startsWith(JSON.stringify({ name: 'lock', author, node }).slice(0, -1));
  }
}

/** Turns a failure of the lock into an outage, so that it does not count against the waiting file. */
function asOutage(error: unknown): never {
  if (!(error instanceof Fault) || error.kind === 'outage') throw error;
  throw new Fault('outage', `Cannot take the lock file: ${error.message}`, { cause: error, denied: error.denied });
}
