/** Node fires a longer timer at once. */
const LONGEST_DELAY_MS = 2 ** 31 - 1;

/** A timer that rings once, at the earliest time it has been set for, and never after `signal` aborts. */
export class Timer {
  private timer: NodeJS.Timeout | undefined;
  private ringsAt = Infinity;

  constructor(
    private readonly signal: AbortSignal,
    private readonly ring: () => void,
  ) {
    signal.addEventListener('abort', () => this.clear());
  }

  within(delayMs: number): void {
    const ringsAt = performance.now() + delayMs;
    if (this.signal.aborted || ringsAt >= this.ringsAt - 1) return;
    this.clear();
    this.ringsAt = ringsAt;
    this.timer = setTimeout(
      () => {
        this.clear();
        this.ring();
      },
      Math.min(Math.max(0, Math.ceil(delayMs)), LONGEST_DELAY_MS),
    );
  }

  clear(): void {
    clearTimeout(this.timer);
    this.ringsAt = Infinity;
  }
}
