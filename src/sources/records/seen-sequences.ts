type Range = [first: number, last: number];

/** Which messages of a stream have been dealt with, in the form that the journal keeps. */
export interface Position {
  /** Tells a stream from an earlier one of the same name. */
  readonly origin: string;
  /** Sequence numbers: sorted, and apart from each other. */
  readonly ranges: readonly Readonly<Range>[];
  /** The latest time at which the server stored any of them, in nanoseconds. */
  readonly newest: string;
}

/** The sequence numbers seen so far, which identify a redelivery in whatever order it comes. */
export class SeenSequences {
  private ranges: Range[] = [];
  private newest = 0n;

  constructor(
    private readonly origin: string,
    position: Position | undefined,
  ) {
    if (position?.origin !== origin) return;
    this.ranges = position.ranges.map(([first, last]) => [first, last]);
    this.newest = BigInt(position.newest);
  }

  get position(): Position {
    return { origin: this.origin, ranges: this.ranges.map((range) => [...range]), newest: String(this.newest) };
  }

  /** Returns whether the message is new, and marks it as seen. */
  claim(sequence: number, time: bigint): boolean {
    if (time > this.newest) {
      // A server that lost its newest messages in a power cut reuses their sequence numbers.
      if (sequence <= (this.ranges.at(-1)?.[1] ?? 0)) this.remove(sequence, Infinity);
      this.newest = time;
    } else if (this.ranges.some(([first, last]) => first <= sequence && sequence <= last)) return false;
    this.add(sequence, sequence);
    return true;
  }

  add(first: number, last: number): void {
    if (last < first) return;
    const top = this.ranges.at(-1);
    if (top?.[1] === first - 1) return void (top[1] = last);
    const before = this.ranges.filter((range) => range[1] < first - 1);
    const after = this.ranges.filter((range) => range[0] > last + 1);
    const touching = this.ranges.slice(before.length, this.ranges.length - after.length);
    const merged: Range = [Math.min(first, touching[0]?.[0] ?? first), Math.max(last, touching.at(-1)?.[1] ?? last)];
    this.ranges = [...before, merged, ...after];
  }

  remove(first: number, last: number): void {
    this.ranges = this.ranges
      .flatMap(([from, to]): Range[] => [
        [from, Math.min(to, first - 1)],
        [Math.max(from, last + 1), to],
      ])
      .filter(([from, to]) => from <= to);
  }
}
