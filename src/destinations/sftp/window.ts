const [LEAST_BYTES, MOST_BYTES] = [16 * 1024, 4 * 1024 * 1024];
/** More than one, so that the window can grow. A deep queue one way would delay the acknowledgements of the other. */
const ROUND_TRIPS = 2.5;
const LEAST_HORIZON_MS = 250;

/**
 * How many bytes of a destination's requests may be unanswered: about as many as were answered in the last few round
 * trips. That grows each round trip until the link is full, and then keeps its queue short.
 */
export class RequestWindow {
  private recent = 0;
  private at = performance.now();

  get bytes(): number {
    return Math.min(MOST_BYTES, LEAST_BYTES + this.recent);
  }

  /** `roundTripMs` is the least that the connection has seen. */
  answered(bytes: number, roundTripMs: number): void {
    const now = performance.now();
    const horizons = (now - this.at) / Math.max(LEAST_HORIZON_MS, ROUND_TRIPS * roundTripMs);
    // One long silence is a dropout or a rest, after which the link is as fast as it was.
    this.recent = this.recent * Math.exp(-Math.min(horizons, 0.5)) + bytes;
    this.at = now;
  }
}
