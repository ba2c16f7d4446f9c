export interface BackoffSettings {
  readonly baseDelayMs: number;
  readonly maxDelayMs: number;
}

/** The wait after failure number `failures`: doubling, with full jitter so that a fleet does not retry in step. */
export function backoff(
  { baseDelayMs, maxDelayMs }: BackoffSettings,
  failures: number,
  random = Math.random(),
): number {
  return random * Math.min(Math.max(baseDelayMs, maxDelayMs), baseDelayMs * 2 ** Math.min(failures - 1, 40));
}
