import type { ScanReport, SkipReason } from '../engine/source.ts';

const SKIPPED: readonly (readonly [SkipReason, string])[] = [
  ['temporaryName', 'hidden or temporary name'],
  ['link', 'link'],
  ['special', 'special file'],
  ['subfolder', 'subfolder'],
];

const UNITS = ['B', 'kB', 'MB', 'GB', 'TB'];

export function formatBytes(bytes: number): string {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log10(Math.max(1, bytes * 1.0005)) / 3));
  const value = bytes / 1000 ** power;
  return `${value.toFixed(power > 0 && value < 99.95 ? 1 : 0)} ${UNITS[power] ?? ''}`;
}

export function formatDuration(seconds: number): string {
  const whole = Math.round(seconds);
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  if (whole < 48 * 3600) return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
  return plural(Math.round(whole / 86_400), 'day');
}

export function formatCount(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ',');
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** A phrase for each kind of entry that a scan skips by default. */
export function describeSkipped({ examples, skipped }: ScanReport): string[] {
  return SKIPPED.flatMap(([reason, noun]) => {
    const example = examples.find((each) => each.reason === reason);
    return example ? [`${plural(skipped[reason] ?? 0, noun)}, such as ${example.path}`] : [];
  });
}

export function bar(percent: number, width: number): string {
  const filled = Math.round((width * Math.max(0, Math.min(100, percent))) / 100);
  return '█'.repeat(filled) + '░'.repeat(width - filled);
}
