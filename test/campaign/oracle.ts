/** Knows what the producers wrote, and judges what is found. It imports nothing of the product. */
import { createCipheriv } from 'node:crypto';

export const LABEL_BYTES = 8;

/** One file from its creation on. It only ever grows, and its first bytes say which it is. */
export class Life {
  bytes = Buffer.alloc(0);
  /** Each length at which its producer called it finished. */
  readonly finished: number[] = [];
  /** Its producer took it away or wrote over it. What was not sent by then is not the product's to keep. */
  destroyed = false;
  /** It was open when the product could not tell. */
  mayBeSentEarly = false;

  constructor(
    readonly label: string,
    readonly path: string,
  ) {}

  /** Gives the next bytes to write. */
  grow(count: number) {
    const [key, start] = [Buffer.alloc(16, this.label), Buffer.alloc(16, String(this.bytes.length))];
    const more = createCipheriv('aes-128-ctr', key, start).update(Buffer.alloc(count));
    if (this.bytes.length === 0) more.write(this.label);
    this.bytes = Buffer.concat([this.bytes, more]);
    return more;
  }

  finish() {
    this.finished.push(this.bytes.length);
  }

  get owed() {
    return this.destroyed ? 0 : (this.finished.at(-1) ?? 0);
  }

  startsWith(bytes: Buffer) {
    return bytes.equals(this.bytes.subarray(0, bytes.length));
  }

  toString() {
    return `${this.path} (${this.label}, finished at ${this.finished.join(', ')} bytes)`;
  }
}

export class Oracle {
  readonly lives = new Map<string, Life>();
  readonly violations: string[] = [];

  begin(path: string) {
    const life = new Life(String(this.lives.size).padStart(LABEL_BYTES, '0'), path);
    this.lives.set(life.label, life);
    return life;
  }

  identify(bytes: Buffer) {
    return this.lives.get(bytes.toString('latin1', 0, LABEL_BYTES));
  }

  /** The lives that some place lacks. */
  missingFrom(places: Place[]) {
    return [...this.lives.values()].filter((life) => places.some((place) => !place.holds(life)));
  }

  /** Each finished file is at every destination, or among the contents of the ingress. */
  requireNothingLost(destinations: Place[], onDevice: Buffer[]) {
    const kept = new Set<Life>();
    for (const bytes of onDevice) {
      const life = this.identify(bytes);
      if (life?.bytes.equals(bytes)) kept.add(life);
    }
    for (const life of this.missingFrom(destinations)) {
      const lacking = destinations.filter((place) => !place.holds(life)).map(({ title }) => title);
      if (!kept.has(life)) this.violations.push(`Lost: ${life} is neither on the device nor in ${lacking.join(', ')}`);
    }
  }
}

/** A destination or the archive, as told of each thing that appears there. */
export class Place {
  readonly names = new Map<string, { life: Life; length: number }>();
  private readonly longest = new Map<Life, number>();

  constructor(
    readonly title: string,
    private readonly oracle: Oracle,
  ) {}

  holds(life: Life) {
    return (this.longest.get(life) ?? 0) >= life.owed;
  }

  published(name: string, bytes: Buffer) {
    const { length } = bytes;
    // A name that is taken gets tags before its extension.
    const path = name.replace(/\.[^/]*\./, '.');
    if (length === 0 && [...this.oracle.lives.values()].some((life) => life.path === path && life.mayBeSentEarly))
      return;
    const life = this.oracle.identify(bytes);
    if (!life?.startsWith(bytes)) return this.violate('Corrupt', name, `has ${length} bytes that nobody wrote`);
    if (!life.finished.includes(length) && !life.mayBeSentEarly)
      this.violate('Partial', name, `has ${length} bytes of ${life}`);
    if (path !== life.path) this.violate('Misplaced', name, `holds ${life}`);
    const earlier = this.names.get(name);
    if (earlier && (earlier.life !== life || earlier.length > length)) {
      this.violate('Overwritten', name, `held ${earlier.length} bytes of ${earlier.life}, now ${length} of ${life}`);
    }
    this.names.set(name, { life, length });
    this.longest.set(life, Math.max(length, this.longest.get(life) ?? 0));
    return life;
  }

  violate(kind: string, name: string, detail: string): undefined {
    this.oracle.violations.push(`${kind}: ${name} in ${this.title} ${detail}`);
  }
}
