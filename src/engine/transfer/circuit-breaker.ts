import { backoff } from '../../common/backoff.ts';
import type { RetrySettings } from '../../config/settings.ts';

/** However long an outage, its end is noticed this soon. */
const LONGEST_PROBE_WAIT_MS = 60_000;
/** How many refused probes of one outage are followed by the next at once. It bounds the cost of wrong credentials. */
const PROMPT_PROBES = 100;

export interface Outage {
  /** Epoch ms. */
  readonly startedAt: number;
  /** In the instance's sending time. */
  readonly since: number;
  /** The sending time from the first failure to the latest. */
  failingMs: number;
  failures: number;
  /** The failures after which the next probe did not wait. */
  promptProbes: number;
  lastError: string;
  /** On the monotonic clock. */
  probeAt: number;
}

export interface BreakerFailure {
  readonly message: string;
  /** In the instance's sending time. */
  readonly failedAt: number;
  /** The server refused a payload's first attempt. It may object to that name alone. */
  readonly newRefusal: boolean;
}

/** Opens when a destination fails, lets one probe at a time through with back-off, and closes at the first success. */
export class CircuitBreaker {
  /** Present while the breaker is open. */
  outage: Outage | undefined;

  /** One failure may be chance. The outage is announced when a probe fails too. */
  get announced(): boolean {
    return (this.outage?.failures ?? 0) > 1;
  }

  /** Milliseconds until the next probe may start. */
  probeIn(): number {
    return this.outage ? Math.max(0, this.outage.probeAt - performance.now()) : 0;
  }

  probeNow(): void {
    if (this.outage) this.outage.probeAt = 0;
  }

  succeeded(): void {
    this.outage = undefined;
  }

  failed({ message, failedAt, newRefusal }: BreakerFailure, retry: RetrySettings, random: number): void {
    const fresh = { failingMs: 0, failures: 0, promptProbes: 0, lastError: message, probeAt: 0 };
    const outage = (this.outage ??= { startedAt: Date.now(), since: failedAt, ...fresh });
    outage.failures++;
    outage.lastError = message;
    outage.failingMs = failedAt - outage.since;
    if (newRefusal && outage.promptProbes < PROMPT_PROBES) {
      outage.promptProbes++;
      return this.probeNow();
    }
    const maxDelayMs = Math.min(retry.maxDelayMs, LONGEST_PROBE_WAIT_MS);
    const wait = backoff({ ...retry, maxDelayMs }, outage.failures - outage.promptProbes, random);
    // `run --once` ends at the first failed probe past `giveUpAfter`, so one is due just then.
    const budgetLeft = retry.giveUpAfterMs - outage.failingMs;
    outage.probeAt = performance.now() + (budgetLeft > 0 ? Math.min(wait, budgetLeft) : wait);
  }
}
