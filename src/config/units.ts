import { UsageError } from '../common/errors.ts';

const NUMBER = String.raw`(\d+(?:\.\d*)?|\.\d+)\s*`;
const PREFIX = '(?:([kmgt])(i)?)?';
const DURATION = new RegExp(`^${NUMBER}(ms|s|m|h|d)?$`, 'i');
const BYTES = new RegExp(`^${NUMBER}${PREFIX}(b|bytes?)?$`, 'i');
const RATE = new RegExp(`^${NUMBER}${PREFIX}(?:(bps)|(b|bytes?|bits?)?(?:/s|/sec)?)$`, 'i');
const MILLISECONDS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

type Parts = (string | undefined)[];

function match(value: string | number, pattern: RegExp, expected: string): Parts {
  const parts = pattern.exec(String(value).trim());
  if (!parts || Number(parts[1]) > Number.MAX_SAFE_INTEGER) throw new UsageError(`must be ${expected}`);
  return parts.slice(1);
}

function scale([amount, prefix, binary]: Parts): number {
  return Number(amount) * (binary ? 1024 : 1000) ** (prefix ? 'kmgt'.indexOf(prefix.toLowerCase()) + 1 : 0);
}

/** The number and its prefix in their usual spelling, ready for a unit. */
function stem([amount = '', prefix = '', binary]: Parts): string {
  const letter = prefix.toUpperCase();
  return amount + (binary ? `${letter}i` : letter.replace('K', 'k'));
}

/** Milliseconds. Only 0 needs no unit. */
export function parseDuration(value: string | number): number {
  const [amount = '', unit] = match(value, DURATION, 'a duration with one unit, such as 500ms, 30s, 5m, 12h or 7d');
  if (Number(amount) === 0) return 0;
  if (!unit) throw new UsageError(`needs a unit: write ${amount}ms, ${amount}s, ${amount}m, ${amount}h or ${amount}d`);
  if (unit === 'M') {
    throw new UsageError(`could mean minutes or months: write ${amount}m for minutes, or ${Number(amount) * 30}d`);
  }
  return Math.round(Number(amount) * MILLISECONDS[unit.toLowerCase() as keyof typeof MILLISECONDS]);
}

/** Bytes. MB is 10^6 and MiB is 2^20. */
export function parseBytes(value: string | number): number {
  const parts = match(value, BYTES, 'a size, such as 1048576, 500kB or 16MiB');
  const [, prefix = '', , unit] = parts;
  // Whoever writes "mb" uses no capitals at all, but "Mb" is the symbol for megabits.
  if (unit === 'b' && /[A-Z]/.test(prefix)) {
    throw new UsageError(`could mean bits or bytes: write ${stem(parts)}B for bytes`);
  }
  return Math.round(scale(parts));
}

/** Bytes per second. Bits are `bps` or `bit/s`. People write `Bps` and `b/s` for either, so those are refused. */
export function parseRate(value: string | number): number {
  const parts = match(value, RATE, 'a rate, such as 500kB/s, 2MiB/s or 8Mbps');
  const [, , , bps, unit = ''] = parts;
  if (bps?.startsWith('B') || unit === 'b') {
    throw new UsageError(`could mean bits or bytes: write ${stem(parts)}B/s for bytes or ${stem(parts)}bps for bits`);
  }
  return scale(parts) / (bps || /^bit/i.test(unit) ? 8 : 1);
}
