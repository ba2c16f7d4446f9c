import type { Content, Range, Write } from '../destination.ts';
import type { LegEvent, PendingLeg } from '../queue/leg.ts';
import type { FileRecord } from '../queue/record.ts';

/** The bytes of a payload, for the length of one attempt. */
export interface Body extends Content {
  /** Called after each read. It may throw, to end a long checksum pass. */
  onRead: (() => void) | undefined;
  /** Feeds a range to `write`. Several may run at once. */
  read(write: Write, range?: Range): Promise<void>;
  crc32c(range?: Range): Promise<number>;
  /** The first `size` bytes, as if they were all. */
  head(size: number): Content;
  /** Throws FileChanged if a member is no longer the version that was read. */
  assertUnchanged(): void;
  close(): void;
}

/**
 * What becomes one object at one destination. Lanes and destinations see only this, so they do not care how many
 * files it is made from, or how.
 */
export interface Payload {
  /** No two payloads with one key are sent at once. */
  readonly key: string;
  /** Its path below the destination's prefix. */
  readonly name: string;
  readonly members: readonly FileRecord[];
  /** The bytes of its members. */
  readonly size: number;
  /** Epoch ms. The schedule releases payloads by this. */
  readonly queuedAt: number;
  /** How far earlier attempts got. */
  readonly leg: PendingLeg;
  /** A job waits for it, so only a checksum confirms it. */
  readonly requested: boolean;
  /** Its earlier delivery may be old, so the destination must be asked for it. */
  readonly audit: boolean;
  /** False once a member has changed or the queue has no more use for it. */
  readonly wanted: boolean;
  /** Throws FileChanged if a member is not as its record says. */
  open(): Promise<Body>;
  /** Stores what happened to it, and so to its members. */
  record(event: LegEvent): void;
  /** Call when reading it threw FileChanged. */
  changed(): void;
  /** Call when the attempt has ended, however it did. */
  release(): void;
}
