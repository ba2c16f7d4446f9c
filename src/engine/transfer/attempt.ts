import { dirname } from 'node:path';
import { codeOf, isDenied, isMissing, messageOf } from '../../common/errors.ts';
import type { Egress, InstanceContext } from '../context.ts';
import type { DestinationCounters } from '../counters.ts';
import { Fault, type Content, type Range, type Upload, type Write } from '../destination.ts';
import { requireAnswering } from '../disk/answering.ts';
import { FileChanged, OpenFile } from '../disk/open-file.ts';
import { namesOf } from '../events.ts';
import { isSending, type Checkpoint, type FileRecord } from '../queue/record.ts';
import { publicPath } from '../source.ts';
import { Headway } from './headway.ts';

const PROGRESS_POINTS = 10;
const PROGRESS_MS = 5000;
/** Below this rate, parts of the usual size and number would put many minutes between checkpoints. */
const THIN_LINK_RATE = 500_000;

/** The reason for an abort that costs the file nothing. */
export class Interrupted extends Error {}

/** The window has closed, or the allowance is spent. */
export class Paused extends Interrupted {}

/** One try at sending one version of a file to one destination: the engine's side of an Upload. */
export class Attempt implements Upload {
  name = '';
  overwrite = false;
  /** These two are set by `open`, before the destination sees the attempt. */
  file!: OpenFile;
  content!: Content;
  /** Counts from 1. */
  readonly number: number;
  readonly failedSetbacks: number;
  readonly setbacks: number;
  readonly verify: Upload['verify'];
  saved: Checkpoint | undefined;
  bytesDone: number;
  readonly headway: Headway;
  silentMs = 0;
  /** How many of its streams are waiting for a rate cap, which is not silence. */
  throttled = 0;
  readonly counters: DestinationCounters;
  began: { at: number; bytesDone: number } | undefined;
  /** It goes in one piece, which a pause would throw away. */
  private indivisible = false;
  /** The window has closed, and it was left running. */
  private overtime = false;
  private reported: { percent: number; at: number } | undefined;

  constructor(
    private readonly context: InstanceContext,
    private readonly egress: Egress,
    readonly record: FileRecord,
    readonly controller: AbortController,
    private readonly lane: {
      gainedPart(attempt: Attempt): void;
      bodySent(): void;
      saved(): Promise<void>;
      holdsBack(record: FileRecord): boolean;
    },
  ) {
    const leg = record.legs[egress.key];
    this.number = (leg?.failure?.attempts ?? 0) + 1;
    this.failedSetbacks = leg?.failure?.setbacks ?? 0;
    this.verify = record.claim ? 'checksum' : context.settings.completion.verify;
    this.counters = context.counters.at(egress.settings.type);
    this.saved = leg?.checkpoint;
    this.headway = new Headway(leg);
    this.bytesDone = this.saved?.acknowledged ?? 0;
    const { rate, allowanceLeft } = context.throttle;
    const cramped = rate < THIN_LINK_RATE || allowanceLeft < this.bytesLeft;
    this.setbacks = Math.max(this.failedSetbacks + (leg?.pauses ?? 0), cramped ? 2 : 0);
  }

  get bytesLeft(): number {
    return this.record.version.size - this.bytesDone;
  }

  get paced(): boolean {
    return this.context.throttle.rate !== Infinity;
  }

  get signal(): AbortSignal {
    return this.controller.signal;
  }

  get checkpoint(): unknown {
    return this.saved?.state;
  }

  get percent(): number {
    const { size } = this.record.version;
    return size === 0 ? 0 : (100 * this.bytesDone) / size;
  }

  /** Its time was enough to bring the file nearer to its end. */
  get fruitful(): boolean {
    return this.headway.advanced && !this.overtime;
  }

  /** The record as it stands, if this attempt still serves it. */
  get liveRecord(): FileRecord | undefined {
    const record = this.context.queue.current(this.record);
    return record && isSending(record) ? record : undefined;
  }

  async open(): Promise<OpenFile> {
    const { path, version, claim } = this.record;
    const absolute = `${this.context.source.root}/${path}`;
    if (!this.context.source.local) await requireAnswering(this.context.settings.ingress.path);
    const file = await OpenFile.open(absolute, version, this.context.source.local, claim?.crc).catch(
      (error: unknown) => {
        throw this.explain(error, absolute);
      },
    );
    try {
      if (path.includes('/')) file.assertAt(absolute);
    } catch (error) {
      file.close();
      throw error;
    }
    file.onRead = () => this.carryOn();
    return (this.content = this.file = file);
  }

  /** Sets the name to send under. A checkpoint for another name is of no more use. */
  aim(name: string, overwrite: boolean): void {
    if (this.saved && this.saved.name !== name) {
      this.context.queue.abandon(this.egress.key, this.saved);
      this.store(undefined);
    }
    this.name = name;
    this.overwrite = overwrite;
    this.bytesDone = this.saved?.acknowledged ?? 0;
  }

  /**
   * Pauses for a window that has closed, unless the file might then never arrive. What cannot resume finishes: a file
   * in one piece, and the proof after the last byte. One whose last pause came before any gain goes on to a checkpoint.
   */
  pause(): void {
    const pausedInVain = (this.record.legs[this.egress.key]?.pauses ?? 0) > 0;
    if (this.indivisible || this.bytesLeft === 0 || (pausedInVain && !this.headway.advanced)) this.overtime = true;
    else this.controller.abort(new Paused());
  }

  pump(write: Write, range?: Range): Promise<void> {
    const { throttle } = this.context;
    const whole = !range || range.end - range.start === this.record.version.size;
    this.indivisible = whole && !this.egress.destination.salvages;
    const pumped = this.file.read(async (chunk) => {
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
    return this.record.claim ? pumped.then(() => this.checkParts()) : pumped;
  }

  /** A read-back may overdraw the allowance, since cutting it short would waste the upload. */
  received(bytes: number): Promise<void> | undefined {
    if (!this.context.throttle.unlimited || this.signal.aborted) return this.passAll(bytes);
    this.alive();
    return undefined;
  }

  alive(): void {
    this.silentMs = 0;
  }

  async save(state: unknown, acknowledged: number): Promise<void> {
    const before = this.saved?.acknowledged ?? 0;
    this.headway.moved(before, acknowledged);
    if (acknowledged > before) this.lane.gainedPart(this);
    this.store({ name: this.name, acknowledged, state });
    if (this.overtime && this.lane.holdsBack(this.record)) this.pause();
    // A store that cannot be written is no fault of this file.
    await this.lane.saved().catch(() => this.controller.abort(new Interrupted()));
    this.signal.throwIfAborted();
    this.alive();
  }

  store(checkpoint: Checkpoint | undefined): void {
    this.saved = checkpoint;
    const record = this.liveRecord;
    if (record) this.context.queue.checkpoint(record, this.egress.key, checkpoint);
  }

  assertUnchanged(): void {
    this.file.assertUnchanged();
  }

  /** A requested file may grow, so only its checksum tells whether the parts that went were the right ones. */
  private async checkParts(): Promise<void> {
    if (this.bytesLeft === 0) await this.file.crc32c();
  }

  private async passAll(bytes: number): Promise<void> {
    for (let rest = bytes; rest > 0; rest -= await this.pass(rest)) this.carryOn();
  }

  private async pass(bytes: number): Promise<number> {
    const since = performance.now();
    this.throttled++;
    try {
      return await this.context.throttle.pass(bytes, this.signal);
    } finally {
      this.throttled--;
      if (this.paced) this.counters.link.throttleDelayMs += performance.now() - since;
    }
  }

  private carryOn(): void {
    this.signal.throwIfAborted();
    this.alive();
  }

  private progress(bytes: number): void {
    this.alive();
    const { path, version } = this.record;
    this.bytesDone = Math.min(version.size, this.bytesDone + bytes);
    if (this.bytesLeft === 0 && this.paced) this.lane.bodySent();
    const { percent, bytesDone, reported } = this;
    const at = performance.now();
    if (reported) {
      const due = percent === 100 || percent - reported.percent >= PROGRESS_POINTS || at - reported.at >= PROGRESS_MS;
      if (!due || reported.percent === 100) return;
    }
    this.reported = { percent, at };
    const subject = { path: publicPath(path), size: version.size, ...namesOf(this.egress.settings) };
    this.context.emit({
      type: 'replication-progress',
      context: { ...subject, bytesDone, percent: Math.round(percent), attempt: this.number },
    });
  }

  private explain(error: unknown, path: string): unknown {
    if (isMissing(error)) return new FileChanged();
    if (error instanceof Fault) return error;
    if (isDenied(error)) this.context.denials.report('ingress', dirname(path), messageOf(error));
    // Too few descriptors is no fault of this file, and sending fewer at once cures it.
    const kind = codeOf(error) === 'EMFILE' || codeOf(error) === 'ENFILE' ? 'outage' : 'file';
    return new Fault(kind, `Cannot open the file: ${messageOf(error)}`, { cause: error });
  }
}
