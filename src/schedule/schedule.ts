// Times are epoch milliseconds. cron-parser, luxon and the zone rules are loaded only for a setting that needs them.
import { UsageError } from '../common/errors.ts';
import { daily, DAY, inZone, MINUTE, monthly, memoized, type Fires, type Zone } from './clock.ts';
import { cronFields, isBetween, parseBetween } from './phrases.ts';
import { windowAt, type WindowState } from './window.ts';

type OnWindowClose = 'pauseResume' | 'finishCurrent';

interface WindowSettings {
  mode: 'window';
  open: string;
  close?: string;
  durationMins?: number;
  onWindowClose: OnWindowClose;
}

export type ScheduleSettings = { mode: 'immediate' } | { mode: 'cron'; expression: string } | WindowSettings;

export type Schedule =
  | { mode: 'immediate' }
  | {
      mode: 'cron';
      label: string;
      /** The first fire strictly after a time, or Infinity if there is none. */
      nextFire(after: number): number;
    }
  | { mode: 'window'; label: string; onWindowClose: OnWindowClose; at(time: number): WindowState };

const MAX_DURATION_MINS = 366 * 24 * 60;

export async function compileSchedule(settings: ScheduleSettings, timezone: string): Promise<Schedule> {
  if (settings.mode === 'immediate') return { mode: 'immediate' };
  const zone = await loadZone(timezone);
  if (settings.mode === 'cron') {
    const fires = await compileCron('schedule.expression', settings.expression, zone);
    if (fires(Date.now()) === Infinity) throw neverFires('schedule.expression');
    return { mode: 'cron', label: settings.expression, nextFire: nextAfter(fires) };
  }
  const { label, opens, endOf } = await compileWindow(settings, zone);
  const at = memoized((time) => windowAt(opens, endOf, time));
  // A window that has had its last open may still be running.
  if (opens(Date.now()) === Infinity && !at(Date.now()).open) throw neverFires('schedule.open');
  return { mode: 'window', label, onWindowClose: settings.onWindowClose, at };
}

async function compileWindow(
  { open, close, durationMins }: WindowSettings,
  zone: Zone,
): Promise<{ label: string; opens: Fires; endOf: (opened: number) => number }> {
  if (isBetween(open)) {
    if (close !== undefined || durationMins !== undefined) {
      throw new UsageError('schedule.open is a "between" phrase, which has its own end; remove close and durationMins');
    }
    const [start, end] = withKey('schedule.open', () => parseBetween(open));
    return { label: open, opens: inZone(daily(start), zone), endOf: inZone(daily(end), zone) };
  }
  const opens = await compileCron('schedule.open', open, zone);
  if (durationMins !== undefined) {
    if (close !== undefined) throw new UsageError('schedule has both close and durationMins; remove one');
    if (durationMins > MAX_DURATION_MINS) {
      throw new UsageError(`schedule.durationMins must be at most ${MAX_DURATION_MINS}, which is a year`);
    }
    const length = Math.round(durationMins * MINUTE);
    return { label: `${open} for ${durationMins}m`, opens, endOf: (opened) => opened + length };
  }
  if (close === undefined) throw new UsageError('schedule is a window with no end; add close or durationMins');
  const closes = await compileCron('schedule.close', close, zone);
  if (closes(Date.now()) === Infinity) throw neverFires('schedule.close');
  return { label: `${open} -> ${close}`, opens, endOf: closes };
}

/** Gives the cap in bytes per second at a time, or Infinity. A timetable goes by what the zone's clock shows. */
export async function compileBandwidth(
  maxBandwidth: number | { between?: string; rate: number }[] | undefined,
  timezone: string,
): Promise<(time: number) => number> {
  if (!Array.isArray(maxBandwidth)) return () => maxBandwidth || Infinity;
  const entries = maxBandwidth.map(({ between, rate }, index) => {
    const key = `limits.maxBandwidth[${index}]`;
    if (between === undefined && index < maxBandwidth.length - 1) {
      throw new UsageError(`${key} has no between, so the entries after it would never apply; put it last`);
    }
    const [start, end] = between === undefined ? [0, DAY] : withKey(`${key}.between`, () => parseBetween(between));
    if (start === end) throw new UsageError(`${key}.between gives the same time twice; leave it out for all day`);
    return { rate, holds: (now: number) => (start < end ? now >= start && now < end : now >= start || now < end) };
  });
  const zone = await loadZone(maxBandwidth.some(({ between }) => between) ? timezone : 'UTC');
  const at = memoized((time) => {
    const timeOfDay = (time + zone(time) + DAY) % DAY;
    const rate = entries.find(({ holds }) => holds(timeOfDay))?.rate || Infinity;
    return { rate, until: time + MINUTE - (timeOfDay % MINUTE) };
  });
  return (time) => at(time).rate;
}

/** Gives the end of the calendar day or month that holds a time. */
export async function compilePeriod(per: 'day' | 'month', timezone: string): Promise<(time: number) => number> {
  return nextAfter(inZone(per === 'day' ? daily(0) : monthly, await loadZone(timezone)));
}

function nextAfter(fires: Fires): (time: number) => number {
  const at = memoized((time) => ({ until: fires(Math.floor(time) + 1) }));
  return (time) => at(time).until;
}

async function loadZone(written: string): Promise<Zone> {
  const name = written.trim();
  return name.toUpperCase() === 'UTC' ? () => 0 : (await import('./zone.ts')).namedZone(name);
}

async function compileCron(key: string, written: string, zone: Zone): Promise<Fires> {
  const { parseCron } = await import('./cron.ts');
  const pattern = withKey(key, () => parseCron(cronFields(written)));
  return inZone(pattern, zone);
}

function neverFires(key: string): UsageError {
  return new UsageError(`${key} never fires again; check its year, and the date on this device`);
}

/** Puts the key's name before what a parser finds wrong with its value. */
function withKey<T>(key: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`${key} ${error.message}`) : error;
  }
}
