import type { Leg } from '../queue/record.ts';

/**
 * Judges one attempt by its checkpoints. Acknowledged parts are no progress if they go again at each try, as when they
 * fill the destination, never match, or cannot be found there afterwards.
 */
export class Headway {
  /** It holds parts that the destination acknowledged in this attempt. */
  private holdsGain = false;
  private sentParts = false;
  /** What the destination had acknowledged was lost there, or had to be thrown away. */
  private startedOver = false;
  private readonly resumed: boolean;
  private readonly earlierRestarts: number;

  constructor(leg: Leg | undefined) {
    this.resumed = (leg?.checkpoint?.acknowledged ?? 0) > 0;
    this.earlierRestarts = leg?.failure?.restarts ?? 0;
  }

  moved(from: number, to: number): void {
    if (to > from) {
      this.holdsGain = true;
      this.sentParts = true;
    } else if (from > 0 && to === 0) {
      this.holdsGain = false;
      this.startedOver = true;
    }
  }

  /** It gained without having had to start over. */
  get advanced(): boolean {
    return this.holdsGain && !this.startedOver;
  }

  /** One start-over is forgiven, since an upload may expire. */
  get gained(): boolean {
    return this.earlierRestarts === 0 ? this.holdsGain : this.advanced;
  }

  get wasted(): boolean {
    return this.sentParts && !this.gained;
  }

  /** It sends parts that went before to no end, so their going says nothing new of the destination. */
  get repeating(): boolean {
    return this.earlierRestarts > 0 && (this.startedOver || !this.resumed);
  }

  /** For the file's record, should this attempt fail. */
  get restarts(): number {
    return this.advanced ? 0 : this.earlierRestarts + Number(this.startedOver);
  }
}
