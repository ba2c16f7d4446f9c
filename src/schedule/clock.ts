// A "reading" is what a zone's wall clock shows, held as the epoch time at which a UTC clock shows the same.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** How far a zone's clock is ahead of UTC at a time. */
export type Zone = (time: number) => number;

/** Gives the first fire at or after `from`, or Infinity. Fires fall on whole seconds. */
export type Fires = (from: number) => number;

/** A schedule as the wall clock reads it, before any zone is applied. */
export interface Pattern {
  readonly readings: Fires;
  /** True if the pattern fires in every hour. It then needs no adjustment for daylight saving. */
  readonly everyHour: boolean;
}

export function daily(timeOfDay: number): Pattern {
  return { readings: (from) => Math.ceil((from - timeOfDay) / DAY) * DAY + timeOfDay, everyHour: false };
}

export const monthly: Pattern = {
  readings(from) {
    const before = new Date(from - 1);
    return Date.UTC(before.getUTCFullYear(), before.getUTCMonth() + 1);
  },
  everyHour: false,
};

/** The first whole second at which `holds`, given that it is false at `low` and turns true once, by `high`. */
export function bisect(low: number, high: number, holds: (time: number) => boolean): number {
  let [no, yes] = [Math.floor(low / SECOND), Math.ceil(high / SECOND)];
  while (yes - no > 1) {
    const middle = Math.floor((no + yes) / 2);
    if (holds(middle * SECOND)) yes = middle;
    else no = middle;
  }
  return yes * SECOND;
}

/** When the zone's offset next changes, or a day on if that is sooner. No zone changes twice in a day. */
export function steadyUntil(zone: Zone, from: number): number {
  const offset = zone(from);
  const changed = (time: number): boolean => zone(time) !== offset;
  return changed(from + DAY) ? bisect(from, from + DAY, changed) : from + DAY;
}

/** The lowest reading that the clock had not yet reached before `time`. */
function firstUnread(zone: Zone, time: number): number {
  const change = steadyUntil(zone, time - DAY);
  return Math.max(time + zone(time - 1), change + zone(change - 1));
}

/** A time of day fires when the clock first reaches or passes it: at the edge of a gap, and once if it repeats. */
export function inZone({ readings, everyHour }: Pattern, zone: Zone): Fires {
  return (from) => {
    for (;;) {
      const offset = zone(from);
      const fire = Math.max(from, readings(everyHour ? from + offset : firstUnread(zone, from)) - offset);
      const end = steadyUntil(zone, from);
      if (fire < end || fire === Infinity) return fire;
      // The offset may differ by then, so look again from the change, or from just before a distant fire.
      from = end < from + DAY ? end : Math.max(end, fire - DAY);
    }
  };
}

/** Computes again only when the time leaves the span of the last answer, in either direction. */
export function memoized<T extends { until: number }>(compute: (time: number) => T): (time: number) => T {
  let last: { since: number; span: T } | undefined;
  return (time) => {
    if (!last || time < last.since || time >= last.span.until) last = { since: time, span: compute(time) };
    return last.span;
  };
}
