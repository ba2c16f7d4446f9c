const [LEAST_BYTES, MOST_BYTES] = [64 * 1024, 4 * 1024 * 1024];
/** Several of the longest round trips, so that the window can grow on any link. */
const HORIZON_MS = 4000;

/**
 * How many bytes of a destination's reads and writes may be unanswered: about as many as were answered in the last few
 * seconds. That doubles each round trip until the link is full, and then keeps its queue a few seconds deep.
 */
export class RequestWindow {
  private recent = 0;
  private at = performance.now();

  get bytes(): number {
    this.answered(0);
    return Math.min(MOST_BYTES, LEAST_BYTES + this.recent);
  }

  answered(bytes: number): void {
    const now = performance.now();
    this.recent = this.recent * Math.exp((this.at - now) / HORIZON_MS) + bytes;
    this.at = now;
  }
}
