import { backoff, type BackoffSettings } from '../../common/backoff.ts';
import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { Timer } from '../../common/timer.ts';
import { withDeadline } from '../../common/wait.ts';
import type { Table } from '../../store/table.ts';
import type { Egress } from '../destination.ts';
import type { Checkpoint } from '../queue/leg.ts';
import type { Queue } from '../queue/queue.ts';
import { locationOf, withLocation } from './location-lock.ts';

const DISCARD_TIMEOUT_MS = 30_000;

/** Has a destination remove what abandoned uploads left there, and tries until it succeeds. */
export class AbandonedUploads {
  working: Promise<void> | undefined;
  private readonly table: Table<Checkpoint>;
  private readonly retryTimer: Timer;
  private backingOff = false;
  private failures = 0;

  constructor(
    private readonly queue: Queue,
    private readonly egress: Egress,
    private readonly retry: () => BackoffSettings,
    private readonly stopping: AbortSignal,
  ) {
    this.table = queue.abandonedUploads(egress.key);
    this.retryTimer = new Timer(stopping, () => this.retryNow());
  }

  /** Call after each commit. */
  refresh(): void {
    if (this.working || this.backingOff || this.stopping.aborted) return;
    const [next] = this.table.page({ limit: 1 });
    if (!next || !this.table.isDurable(next.key)) return;
    this.working = this.discardAll().then(() => {
      this.working = undefined;
      if (this.backingOff) this.retryTimer.within(backoff(this.retry(), this.failures));
    });
  }

  retryNow(): void {
    this.backingOff = false;
    this.refresh();
  }

  /** Call when a file has been delivered under a name. A discard might take it for what an upload left there. */
  forgetUnder(name: string): void {
    const { destination } = this.egress;
    if (!destination.isUnderFinalName) return;
    const forget = (key: string, checkpoint: Checkpoint | undefined): void => {
      if (checkpoint?.name === name && destination.isUnderFinalName?.(checkpoint.state)) this.table.remove(key);
    };
    for (const { key, value } of this.entries()) forget(key, value);
    for (const key of this.table.uncommittedKeys()) forget(key, this.table.get(key));
  }

  /** Stops at the first failure, which it logs. Never rejects. */
  async discardAll(): Promise<void> {
    const { destination, key: destinationKey } = this.egress;
    for (const { key, value: checkpoint } of this.entries()) {
      if (this.stopping.aborted || !this.table.isDurable(key)) return;
      try {
        await withDeadline(DISCARD_TIMEOUT_MS, this.stopping, (signal) => this.discard(key, checkpoint, signal));
        this.failures = 0;
      } catch (error) {
        if (this.failures++ === 0) {
          log.warn(
            `Cannot yet discard a partial upload of ${destination.locate(checkpoint.name)}: ${messageOf(error)}`,
          );
        }
        // It goes to the back, so that it cannot hold up the others. Another lane to this server may have moved it.
        if (this.table.get(key)) this.queue.abandon(destinationKey, checkpoint);
        this.backingOff = true;
        return;
      } finally {
        this.table.remove(key);
      }
    }
  }

  private discard(key: string, { name, state }: Checkpoint, signal: AbortSignal): Promise<void> {
    const { destination } = this.egress;
    if (!destination.isUnderFinalName?.(state)) return destination.discard(state, signal);
    return withLocation(locationOf(destination, name), { signal, alive: () => undefined }, async () => {
      if (this.table.get(key)) await destination.discard(state, signal);
    });
  }

  /** Reads one at a time, since the table changes meanwhile. */
  private *entries(): Generator<{ key: string; value: Checkpoint }> {
    let [entry] = this.table.page({ limit: 1 });
    for (; entry; [entry] = this.table.page({ after: entry.key, limit: 1 })) yield entry;
  }
}
