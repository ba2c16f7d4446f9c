import type { RetrySettings } from '../config/settings.ts';

/** The wait after failure number `failures`: doubling, with full jitter so that a fleet does not retry in step. */
export function backoff({ baseDelayMs, maxDelayMs }: RetrySettings, failures: number, capMs = Infinity): number {
  const ceiling = Math.max(baseDelayMs, Math.min(maxDelayMs, capMs));
  return Math.random() * Math.min(ceiling, baseDelayMs * 2 ** Math.min(failures - 1, 40));
}
