import type { RetrySettings } from '../../config/settings.ts';
import { backoff } from '../../common/backoff.ts';

/** However long an outage, its end is noticed this soon. */
const LONGEST_PROBE_WAIT_MS = 60_000;

interface Outage {
  /** Epoch ms. */
  readonly startedAt: number;
  /** In the instance's sending time. */
  readonly since: number;
  failingMs: number;
  failures: number;
  lastError: string;
  /** On the monotonic clock. */
  probeAt: number;
}

/** What we believe about a destination: up, with a number of transfers that it can bear, or down. */
export class Link {
  outage: Outage | undefined;
  /** Changes with each sign of life, so that a failure can tell whether others got through meanwhile. */
  gains = 0;
  /** Halves with each failure and grows by one with each gain, so a poor link is given less at once. */
  window = Infinity;

  /** One failure may be chance. The outage is announced when a probe fails too. */
  get announced(): boolean {
    return (this.outage?.failures ?? 0) > 1;
  }

  /** Milliseconds until the next probe may start. */
  probeIn(): number {
    return this.outage ? Math.max(0, this.outage.probeAt - performance.now()) : 0;
  }

  hurry(): void {
    if (this.outage) this.outage.probeAt = 0;
  }

  gained(): void {
    this.gains++;
    this.window++;
    this.outage = undefined;
  }

  failed(lastError: string, running: number, sendingTime: number, retry: RetrySettings): void {
    const outage = (this.outage ??= {
      startedAt: Date.now(),
      since: sendingTime,
      failingMs: 0,
      failures: 0,
      lastError,
      probeAt: 0,
    });
    outage.failures++;
    outage.lastError = lastError;
    outage.failingMs = sendingTime - outage.since;
    const budgetLeft = retry.giveUpAfterMs - outage.failingMs;
    const wait = backoff(retry, outage.failures, LONGEST_PROBE_WAIT_MS);
    outage.probeAt = performance.now() + (budgetLeft > 0 ? Math.min(wait, budgetLeft) : wait);
    this.window = Math.max(1, Math.floor(Math.min(this.window, running) / 2));
  }
}
