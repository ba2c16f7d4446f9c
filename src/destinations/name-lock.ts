import { backoff } from '../common/backoff.ts';
import { log } from '../common/log.ts';
import { pause } from '../common/wait.ts';
import type { Caller } from './pool.ts';

/** A lock is held for a few round trips, so one that stays this long is stale. */
const STALE_MS = 20_000;
const POLL = { baseDelayMs: 20, maxDelayMs: 1000 };
/** How long a server that allows no locks is not asked again. */
const DISABLE_MS = 3_600_000;

/** A server's directories. Each call returns false if the server refuses, and throws if it does not answer. */
export interface LockDirectories {
  /** Of several who make one directory at once, one succeeds. */
  make(path: string): Promise<boolean>;
  exists(path: string): Promise<boolean>;
  remove(path: string): Promise<boolean>;
}

/**
 * Keeps devices from publishing one name at once where the server's rename would let both succeed. The lock is a hidden
 * directory beside the name. Its path follows from a part file's, so a checkpoint leads to any lock that a crash left.
 */
export class NameLocks {
  /**
   * When each lock was first taken or found held. It is kept across attempts, so that a lock goes stale even on a link
   * that drops often.
   */
  private readonly heldSince = new Map<string, number>();
  private disabledUntil = 0;

  /** Runs `publish`, which gives false if the name is taken, under the lock for the part's final name. */
  async hold(server: LockDirectories, caller: Caller, part: string, publish: () => Promise<boolean>): Promise<boolean> {
    if (performance.now() < this.disabledUntil) return publish();
    const lock = lockFor(part);
    if (await this.acquire(server, caller, lock)) return publish().finally(() => this.release(server, lock));
    const published = await publish();
    // The name was free, so the lock failed for lack of permission and not because of another device.
    if (published) this.disableLocks(`make ${lock}`, DISABLE_MS);
    return published;
  }

  /** Removes the lock that an interrupted upload of this part may have left. */
  async clear(server: LockDirectories, caller: Caller, part: string): Promise<void> {
    const lock = lockFor(part);
    if ((await server.exists(lock)) && (await this.acquire(server, caller, lock))) await this.release(server, lock);
    this.heldSince.delete(lock);
  }

  /** False if the account may not make or break the lock. */
  private async acquire(server: LockDirectories, caller: Caller, lock: string): Promise<boolean> {
    let unexplained = 0;
    for (let tries = 1; !(await server.make(lock)); tries++) {
      const since = this.heldSince.get(lock) ?? performance.now();
      const stale = performance.now() - since >= STALE_MS;
      if (await (stale ? server.remove(lock) : server.exists(lock))) {
        this.heldSince.set(lock, stale ? performance.now() : since);
        // After breaking a lock, the pause lets others who found it stale finish before there is a new one to remove.
        await pause(stale ? 2 * POLL.maxDelayMs : backoff(POLL, tries), caller.signal);
        caller.signal.throwIfAborted();
        caller.alive();
      } else if (stale && !(await server.exists(lock))) {
        // Another device broke it first.
        this.heldSince.delete(lock);
      } else if (++unexplained === 3) {
        this.heldSince.delete(lock);
        return false;
      }
    }
    this.heldSince.set(lock, performance.now());
    return true;
  }

  private async release(server: LockDirectories, lock: string): Promise<void> {
    const gone = (await server.remove(lock)) || !(await server.exists(lock));
    this.heldSince.delete(lock);
    // Further locks could not be removed either.
    if (!gone) this.disableLocks(`remove ${lock}`, Infinity);
  }

  private disableLocks(action: string, ms: number): void {
    if (this.disabledUntil === 0) {
      log.warn(`The server will not ${action}, so two devices that send one name at once can overwrite each other`);
    }
    this.disabledUntil = performance.now() + ms;
  }
}

/** `.a.csv.RANDOM.part` gives `.a.csv.fr-lock`. */
function lockFor(part: string): string {
  return `${part.replace(/^(.*)\.[\da-f]{16}[^/]*$/s, '$1')}.fr-lock`;
}
