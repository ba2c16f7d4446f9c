import { setImmediate as nextTurn } from 'node:timers/promises';

const LEAST_TURN_MS = 1;

let endsAt = 0;
let waiting: Promise<void> | undefined;

/**
 * Shares the thread between long runs of blocking calls and the transfers, whose replies would otherwise lie unread.
 * Ask before each call; those that run side by side ask again after waiting. A turn lasts as long as the wait for it
 * did, so neither side starves.
 */
export function waitForTurn(): Promise<void> | undefined {
  const now = performance.now();
  if (waiting || now < endsAt) return waiting;
  return (waiting = nextTurn().then(() => {
    const resumedAt = performance.now();
    endsAt = resumedAt + Math.max(LEAST_TURN_MS, resumedAt - now);
    waiting = undefined;
  }));
}
