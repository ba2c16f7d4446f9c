/** Lets `burst` things happen at once, and then `perSecond`. */
export class TokenBucket {
  private left: number;
  private refilledAt = performance.now();

  constructor(
    private burst: number,
    private perSecond: number,
  ) {
    this.left = burst;
  }

  setRate(burst: number, perSecond: number): void {
    this.reserve(0, 0);
    this.burst = burst;
    this.perSecond = perSecond;
  }

  /** Takes a turn, if there is one now. */
  admits(): boolean {
    return this.reserve(1, 0) !== undefined;
  }

  /** Takes `turns`, and gives the milliseconds to wait for them. Takes nothing if that is over `patienceMs`. */
  reserve(turns: number, patienceMs: number): number | undefined {
    const now = performance.now();
    this.left = Math.min(this.burst, this.left + ((now - this.refilledAt) * this.perSecond) / 1000);
    this.refilledAt = now;
    const waitMs = Math.max(0, ((turns - this.left) * 1000) / this.perSecond);
    if (waitMs > patienceMs) return undefined;
    this.left -= turns;
    return waitMs;
  }
}
