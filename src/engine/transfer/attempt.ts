import type { DestinationCounters } from '../counters.ts';
import { Interrupted, type Content, type Egress, type Range, type Upload, type Write } from '../destination.ts';
import { namesOf, type Emit } from '../events.ts';
import type { Throttle } from '../limits/throttle.ts';
import type { Body, Payload } from '../payload/payload.ts';
import type { Checkpoint } from '../queue/leg.ts';

const PROGRESS_POINTS = 10;
const PROGRESS_MS = 5000;
/** Below this rate, parts of the usual size and number would put many minutes between checkpoints. */
const THIN_LINK_RATE = 500_000;

/** The window has closed, or the allowance is spent. */
export class Paused extends Interrupted {}

/** The lane, as its attempts see it. */
export interface AttemptHost {
  readonly egress: Egress;
  readonly throttle: Throttle;
  readonly counters: DestinationCounters;
  readonly emit: Emit;
  readonly verify: Upload['verify'];
  /** Has the destination discard an upload that will not be finished. */
  abandon(checkpoint: Checkpoint): void;
  partAcknowledged(attempt: Attempt): void;
  /** The last byte has passed a rate cap, and the attempt only waits for its reply. */
  bodySent(): void;
  /** Resolves when the checkpoint just recorded is on disk. */
  checkpointStored(): Promise<void>;
  /** Whether the schedule keeps this payload from going now. */
  holdsBack(payload: Payload): boolean;
}

/** One try at sending one payload to one destination: the engine's side of an Upload. */
export class Attempt implements Upload {
  name = '';
  overwrite = false;
  /** Set by `open`, before the destination sees the attempt. */
  content!: Body;
  /** Counts from 1. */
  readonly number: number;
  readonly setbacks: number;
  readonly verify: Upload['verify'];
  saved: Checkpoint | undefined;
  /** Of the body once it is open, and until then of the payload's members. */
  size: number;
  bytesDone: number;
  /** The destination has acknowledged a part in this attempt. */
  sentParts = false;
  silentMs = 0;
  /** How many of its streams are waiting for a rate cap, which is not silence. */
  throttled = 0;
  began: { at: number; bytesDone: number } | undefined;
  /** What the destination had acknowledged was lost there, or had to be thrown away. */
  private startedOver = false;
  /** It goes in one piece, which a pause would throw away. */
  private indivisible = false;
  /** The window has closed, and it was left running. */
  private overtime = false;
  private reported: { percent: number; at: number } | undefined;

  constructor(
    private readonly host: AttemptHost,
    readonly payload: Payload,
    readonly controller: AbortController,
  ) {
    const { failure, checkpoint, pauses = 0 } = payload.leg;
    this.number = (failure?.attempts ?? 0) + 1;
    this.verify = payload.requested ? 'checksum' : host.verify;
    this.saved = checkpoint;
    this.size = payload.size;
    this.bytesDone = checkpoint?.acknowledged ?? 0;
    const { rate, allowanceLeft } = host.throttle;
    const cramped = rate < THIN_LINK_RATE || allowanceLeft < this.bytesLeft;
    this.setbacks = Math.max((failure?.setbacks ?? 0) + pauses, cramped ? 2 : 0);
  }

  get bytesLeft(): number {
    return this.size - this.bytesDone;
  }

  get pieceBytes(): number | undefined {
    return this.setbacks > 0 ? 2 ** 24 / 2 ** this.setbacks : undefined;
  }

  piecesAtOnce(): number {
    return this.setbacks > 0 ? 1 : Infinity;
  }

  get paced(): boolean {
    return this.host.throttle.rate !== Infinity;
  }

  get signal(): AbortSignal {
    return this.controller.signal;
  }

  get checkpoint(): unknown {
    return this.saved?.state;
  }

  get percent(): number {
    return this.size === 0 ? 0 : (100 * this.bytesDone) / this.size;
  }

  /** It has saved a later checkpoint than it found, without having had to start over. */
  get progressed(): boolean {
    return this.sentParts && !this.startedOver;
  }

  /** It progressed before the window closed. */
  get progressedInTime(): boolean {
    return this.progressed && !this.overtime;
  }

  async open(): Promise<Body> {
    const body = (this.content = await this.payload.open());
    this.size = body.size;
    body.onRead = () => this.carryOn();
    return body;
  }

  /** Sets the name to send under. A checkpoint for another name is of no more use. */
  aim(name: string, overwrite: boolean): void {
    if (this.saved && this.saved.name !== name) {
      this.host.abandon(this.saved);
      this.store(undefined);
    }
    this.name = name;
    this.overwrite = overwrite;
    this.bytesDone = this.saved?.acknowledged ?? 0;
  }

  /** An upload for `Destination.compare`, which asks about other content or another name. */
  about(name: string, content: Content): Upload {
    return Object.assign(Object.create(this) as Upload, { name, content });
  }

  /**
   * Pauses for a window that has closed, unless the file might then never arrive. What cannot resume finishes: a file
   * in one piece, and the proof after the last byte. If its last pause came before any progress, it goes on to a
   * checkpoint.
   */
  pause(): void {
    const pausedInVain = (this.payload.leg.pauses ?? 0) > 0;
    if (this.indivisible || this.bytesLeft === 0 || (pausedInVain && !this.progressed)) this.overtime = true;
    else this.controller.abort(new Paused());
  }

  pump(write: Write, range?: Range): Promise<void> {
    const { throttle, egress } = this.host;
    const whole = !range || range.end - range.start === this.size;
    this.indivisible = whole && !egress.destination.salvages;
    const pumped = this.content.read(async (chunk) => {
      for (let rest = chunk; ;) {
        if (throttle.allowanceLeft === 0) this.controller.abort(new Paused());
        this.carryOn();
        const length = throttle.unlimited
          ? rest.length
          : await this.pass(Math.min(rest.length, throttle.allowanceLeft));
        await write(length === rest.length ? rest : rest.subarray(0, length));
        this.progress(length);
        if (length === rest.length) break;
        rest = rest.subarray(length);
      }
    }, range);
    return this.payload.requested ? pumped.then(() => this.checkParts()) : pumped;
  }

  /** A read-back may overdraw the allowance, since cutting it short would waste the upload. */
  readonly received = (bytes: number): Promise<void> | undefined => {
    if (!this.host.throttle.unlimited || this.signal.aborted) return this.passAll(bytes);
    this.alive();
    return undefined;
  };

  readonly alive = (): void => {
    this.silentMs = 0;
  };

  async save(state: unknown, acknowledged: number): Promise<void> {
    const before = this.saved?.acknowledged ?? 0;
    this.startedOver ||= before > 0 && acknowledged === 0;
    if (acknowledged > before) {
      this.sentParts = true;
      this.host.partAcknowledged(this);
    }
    this.store({ name: this.name, acknowledged, state });
    if (this.overtime && this.host.holdsBack(this.payload)) this.pause();
    // A store that cannot be written is no fault of this file.
    await this.host.checkpointStored().catch(() => this.controller.abort(new Interrupted()));
    this.carryOn();
  }

  store(checkpoint: Checkpoint | undefined): void {
    this.saved = checkpoint;
    this.payload.record({ type: 'checkpointed', checkpoint });
  }

  assertUnchanged(): void {
    this.content.assertUnchanged();
  }

  /** A requested file may grow, so only its checksum tells whether the parts that went were the right ones. */
  private async checkParts(): Promise<void> {
    if (this.bytesLeft === 0) await this.content.crc32c();
  }

  private async passAll(bytes: number): Promise<void> {
    for (let rest = bytes; rest > 0; rest -= await this.pass(rest)) this.carryOn();
  }

  private async pass(bytes: number): Promise<number> {
    const since = performance.now();
    this.throttled++;
    try {
      return await this.host.throttle.pass(bytes, this.signal);
    } finally {
      this.throttled--;
      if (this.paced) this.host.counters.link.throttleDelayMs += performance.now() - since;
    }
  }

  private carryOn(): void {
    this.signal.throwIfAborted();
    this.alive();
  }

  private progress(bytes: number): void {
    this.alive();
    this.bytesDone = Math.min(this.size, this.bytesDone + bytes);
    if (this.bytesLeft === 0 && this.paced) this.host.bodySent();
    const { percent, bytesDone, reported, size } = this;
    const at = performance.now();
    if (reported) {
      const due = percent === 100 || percent - reported.percent >= PROGRESS_POINTS || at - reported.at >= PROGRESS_MS;
      if (!due || reported.percent === 100) return;
    }
    this.reported = { percent, at };
    const subject = { path: this.payload.name, size, ...namesOf(this.host.egress.settings) };
    this.host.emit({
      type: 'replication-progress',
      context: { ...subject, bytesDone, percent: Math.round(percent), attempt: this.number },
    });
  }
}
