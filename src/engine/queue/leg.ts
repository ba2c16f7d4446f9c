/** A leg is the progress of one file at one destination. `nextLeg` is its state machine. */
import type { Seal } from '../payload/seal.ts';

/** What a destination confirmed, for this version of the file or an earlier one. */
export interface Delivery {
  readonly name: string;
  readonly size: number;
  readonly mtimeMs: number;
  readonly crc: number;
  /** `completion.verify` let it pass with no checksum compared, which is not enough for a job. */
  readonly unproven?: true;
  /** The object is not the file's own bytes. The size and checksum here are still the file's. */
  readonly packed?: 'compressed' | 'bundled';
  /** Of the bundle that holds a file which is kept, so that the bundle can be looked for later. */
  readonly seal?: Seal;
}

export interface Checkpoint {
  readonly name: string;
  readonly acknowledged: number;
  /** Of a packed body, which another version of the compressor might not give again. */
  readonly packedCrc?: number;
  /** What the destination needs to resume or discard the upload. */
  readonly state: unknown;
}

/** What the retry policy remembers between attempts. */
export interface Failure {
  readonly attempts: number;
  /** Attempts in a row that made no progress. */
  readonly setbacks: number;
  /** The exponent of the back-off. Failed probes do not raise it, and progress resets it. */
  readonly backoffs?: number;
  /** When the file stopped making progress, in the instance's sending time. */
  readonly since: number;
  /** On the retry clock. */
  readonly dueAt: number;
  readonly lastError: string;
  /** Its failures look like an outage, but the file seems to cause them, as one too large for the disk does. */
  readonly ownFault?: true;
}

/** Why a destination was given up. */
export interface Exhaustion {
  readonly attempts: number;
  readonly lastError: string;
  /** The destination's label, for the note beside a quarantined file. */
  readonly destination: string;
  /** Epoch ms. */
  readonly lastTry: number;
  readonly bytesDone: number;
  /** The destination was down, so the file is tried again when it comes back. */
  readonly inOutage: boolean;
}

export interface PendingLeg {
  readonly status: 'pending';
  /** What the destination confirmed of an earlier version, or of this one if that has to be checked again. */
  readonly delivery?: Delivery;
  readonly checkpoint?: Checkpoint;
  readonly failure?: Failure;
  /** Pauses in a row that came before any progress. */
  readonly pauses?: number;
  /** It was given up in an outage, and the destination has since taken another file. */
  readonly revived?: true;
}

export type Leg =
  | PendingLeg
  | { readonly status: 'delivered'; readonly delivery: Delivery }
  | { readonly status: 'givenUp'; readonly delivery?: Delivery; readonly exhaustion: Exhaustion };

export type LegEvent =
  | { readonly type: 'checkpointed'; readonly checkpoint: Checkpoint | undefined }
  | { readonly type: 'paused'; readonly progressed: boolean }
  | { readonly type: 'failed'; readonly failure: Failure }
  | { readonly type: 'gaveUp'; readonly exhaustion: Exhaustion }
  /** `sent` is false if the destination had these bytes from us already. */
  | { readonly type: 'delivered'; readonly delivery: Delivery; readonly sent: boolean }
  /** Undoes giving up in an outage. Without `outageOver`, the file is only wanted as a probe. */
  | { readonly type: 'revived'; readonly outageOver: boolean }
  /** An operator asks for a fresh retry budget. */
  | { readonly type: 'retried' };

export const UNTRIED: PendingLeg = { status: 'pending' };

/** An event that does not apply to the leg's status leaves it as it is. */
export function nextLeg(leg: Leg, event: LegEvent): Leg {
  if (leg.status === 'delivered') return leg;
  if (event.type === 'delivered') return { status: 'delivered', delivery: event.delivery };
  if (leg.status === 'givenUp') {
    if (event.type === 'retried') return startOver(leg);
    if (event.type !== 'revived' || !leg.exhaustion.inOutage) return leg;
    return { ...startOver(leg), revived: event.outageOver || undefined };
  }
  switch (event.type) {
    case 'checkpointed':
      return { ...leg, checkpoint: event.checkpoint };
    case 'paused':
      return { ...leg, pauses: event.progressed ? 0 : (leg.pauses ?? 0) + 1 };
    case 'failed':
      return { ...leg, failure: event.failure, revived: undefined };
    case 'gaveUp':
      return { status: 'givenUp', delivery: leg.delivery, exhaustion: event.exhaustion };
    case 'retried':
      return { ...leg, failure: undefined };
    case 'revived':
      return leg;
  }
}

/** Keeps only the earlier delivery, which a file that has grown may replace. */
export function startOver({ delivery }: Leg): PendingLeg {
  return { status: 'pending', delivery };
}

export function checkpointOf(leg: Leg | undefined): Checkpoint | undefined {
  return leg?.status === 'pending' ? leg.checkpoint : undefined;
}

/** The last error and the count of attempts, if the leg has failed or was given up. */
export function troubleOf(leg: Leg | undefined): Failure | Exhaustion | undefined {
  if (leg?.status === 'pending') return leg.failure;
  return leg?.status === 'givenUp' ? leg.exhaustion : undefined;
}
