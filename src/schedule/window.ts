import { bisect, SECOND, type Fires } from './clock.ts';

export interface WindowState {
  readonly open: boolean;
  /** The state holds up to this time. It changes then, unless the window stays as it is for very long. */
  readonly until: number;
}

/** The search skips at most this many opens that change nothing, since a window may never open, or never close. */
const LOOK_AHEAD = 32;

/** A window runs from the latest open up to, and not including, the end that goes with it. */
export function windowAt(opens: Fires, endOf: (opened: number) => number, time: number): WindowState {
  const endAt = (at: number): number => {
    const opened = latest(opens, at);
    return opened === undefined ? at : endOf(opened);
  };
  const end = endAt(time);
  if (end > time) return { open: true, until: advance(end, endAt) };
  return { open: false, until: advance(opens(time + 1), (next) => (endOf(next) > next ? next : opens(next + 1))) };
}

/** Follows `step` for as long as it leads to a later time. */
function advance(time: number, step: (time: number) => number): number {
  for (let steps = 0; steps < LOOK_AHEAD && time < Infinity; steps++) {
    const later = step(time);
    if (later <= time) break;
    time = later;
  }
  return time;
}

/** The last fire at or before `time`, found by searching forwards, so that both directions agree. */
function latest(fires: Fires, time: number): number | undefined {
  const tooLate = (from: number): boolean => fires(from) > time;
  let reach = SECOND;
  for (; tooLate(time - reach); reach *= 4) if (reach > time) return undefined;
  const found = fires(time - reach);
  return tooLate(found + 1) ? found : bisect(found, time + 1, tooLate) - SECOND;
}
