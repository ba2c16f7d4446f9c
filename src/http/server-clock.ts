import type { HttpReply } from './exchange.ts';

/** Less clock skew than any of the clouds allows. */
const TOLERANCE_MS = 2 * 60_000;

/** The time to sign with. A gateway's own clock can be years out. */
export class ServerClock {
  offsetMs = 0;

  now(): number {
    return Date.now() + this.offsetMs;
  }

  /**
   * Adopts the server's time from an error reply. True if the request, signed with `signedOffsetMs`, is worth
   * repeating.
   */
  correct({ headers }: HttpReply, signedOffsetMs: number): boolean {
    const offsetMs = Date.parse(headers.date ?? '') - Date.now();
    const skewed = Math.abs(offsetMs - signedOffsetMs) > TOLERANCE_MS;
    if (skewed) this.offsetMs = offsetMs;
    return skewed;
  }
}
