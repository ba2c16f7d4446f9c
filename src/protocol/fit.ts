/**
 * The largest of `build(0)` to `build(most)` that fits, if any does, by binary search. Size must grow with the number.
 */
export function largestThatFits<T>(
  most: number,
  build: (amount: number) => T,
  fits: (built: T) => boolean,
): T | undefined {
  let best: T | undefined;
  for (let low = 0, high = most; low <= high;) {
    const amount = Math.ceil((low + high) / 2);
    const built = build(amount);
    if (fits(built)) [best, low] = [built, amount + 1];
    else high = amount - 1;
  }
  return best;
}

/** Cuts out the middle: a path or an error says most at its two ends. */
export function clip(text: string, length: number): string {
  if (text.length <= length) return text;
  const half = Math.floor(length / 2);
  return `${text.slice(0, half)}…${text.slice(text.length - half)}`;
}

/** Clips each string that is a direct member of `fields`. */
export function clipFields<T extends object>(fields: T, length: number): T {
  const clipped = Object.entries(fields).map(([key, value]: [string, unknown]) => [
    key,
    typeof value === 'string' ? clip(value, length) : value,
  ]);
  return Object.fromEntries(clipped) as T;
}
