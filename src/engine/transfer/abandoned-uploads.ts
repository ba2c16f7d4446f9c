import { Timer } from '../../common/timer.ts';
import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import type { Table } from '../../store/table.ts';
import { backoff } from '../../common/backoff.ts';
import type { Egress, InstanceContext } from '../context.ts';
import type { Checkpoint } from '../queue/record.ts';

const DISCARD_TIMEOUT_MS = 30_000;

/** Has a destination remove what abandoned uploads left there, trying until it succeeds. */
export class AbandonedUploads {
  working: Promise<void> | undefined;
  private readonly litter: Table<Checkpoint>;
  private readonly rest: Timer;
  private resting = false;
  private failures = 0;
  private current: AbortController | undefined;

  constructor(
    private readonly context: InstanceContext,
    private readonly egress: Egress,
  ) {
    this.rest = new Timer(context.stopping, () => this.resume());
    this.litter = context.queue.litter(egress.key);
  }

  wake(): void {
    if (this.working || this.resting || this.context.stopping.aborted) return;
    const [next] = this.litter.page({ limit: 1 });
    if (!next || !this.litter.isDurable(next.key)) return;
    this.working = this.discard(next.key, next.value).finally(() => (this.working = undefined));
  }

  /** Ends a wait after a failure. */
  resume(): void {
    this.resting = false;
    this.wake();
  }

  async stop(): Promise<void> {
    this.current?.abort();
    await this.working;
  }

  private async discard(key: string, checkpoint: Checkpoint): Promise<void> {
    const { destination } = this.egress;
    const controller = (this.current = new AbortController());
    const timeout = setTimeout(() => controller.abort(new Error('No answer')), DISCARD_TIMEOUT_MS);
    try {
      await destination.discard(checkpoint.state, controller.signal);
      this.failures = 0;
    } catch (error) {
      if (this.failures++ === 0 && !this.context.stopping.aborted) {
        log.warn(`Cannot yet discard a partial upload of ${destination.locate(checkpoint.name)}: ${messageOf(error)}`);
      }
      // It goes to the back, so that it cannot hold up the others.
      this.context.queue.abandon(this.egress.key, checkpoint);
      this.resting = true;
      this.rest.within(backoff(this.context.settings.retry, this.failures));
    }
    clearTimeout(timeout);
    this.litter.remove(key);
  }
}
