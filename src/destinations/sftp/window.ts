const [LEAST_BYTES, MOST_BYTES] = [16 * 1024, 4 * 1024 * 1024];
/** More than one, so that the window can grow. A deep queue one way would delay the acknowledgements of the other. */
const ROUND_TRIPS = 2;
const LEAST_HORIZON_MS = 250;

/**
 * How many bytes of a destination's requests may be unanswered: about as many as were answered in the last few round
 * trips. That grows each round trip until the link is full, and then keeps its queue short.
 */
export class RequestWindow {
  private recent = 0;
  private at = performance.now();

  /** `roundTripMs` is the least that the caller's connection has seen. */
  bytes(roundTripMs: number): number {
    const now = performance.now();
    this.recent *= Math.exp((this.at - now) / Math.max(LEAST_HORIZON_MS, ROUND_TRIPS * roundTripMs));
    this.at = now;
    return Math.min(MOST_BYTES, LEAST_BYTES + this.recent);
  }

  answered(bytes: number): void {
    this.recent += bytes;
  }
}
