import type { EgressSettings, InstanceSettings } from '../config/settings.ts';
import type { Counters } from './counters.ts';
import type { Denials } from './denials.ts';
import type { Destination } from './destination.ts';
import type { Volumes } from './disk/volumes.ts';
import type { Emit } from './events.ts';
import type { Throttle } from './limits/throttle.ts';
import type { Queue } from './queue/queue.ts';
import type { FileRecord } from './queue/record.ts';
import type { Source } from './source.ts';

export interface Egress {
  /** Names the destination in the store. It changes when the address or prefix does. */
  readonly key: string;
  readonly settings: EgressSettings;
  readonly destination: Destination;
}

/** The files that transfer jobs hold reservations for. They go before the backlog. */
export interface Requests {
  /** A job has not ended. */
  readonly waiting: boolean;
  /** A job is on its way, or the schedule would let it go. */
  readonly busy: boolean;
  /** Whether there is a file that may start for this destination now. */
  has(destination: string): boolean;
  take(destination: string): FileRecord | undefined;
  ignoresWindow(path: string): boolean;
}

/** The other instances that take files from the same directories. */
export interface Sharing {
  isShared(path: string): boolean;
  /** Whether one of them still needs this file to stay. */
  isWanted(record: FileRecord): boolean;
}

/** What the parts of one instance share. */
export interface InstanceContext {
  readonly settings: InstanceSettings;
  readonly source: Source;
  readonly queue: Queue;
  readonly denials: Denials;
  readonly counters: Counters;
  /** Stamps events with the instance's id. */
  readonly emit: Emit;
  readonly volumes: Volumes;
  readonly throttle: Throttle;
  readonly sharing: Sharing;
  /** Of the ingress's volume. */
  readonly space: { readonly low: boolean };
  /** The file has left the ingress. */
  removed(record: FileRecord): void;
  /** Absent until a file is requested. */
  readonly requests?: Requests;
  /** Aborts when the instance stops. */
  readonly stopping: AbortSignal;
  /** A file found now would only wait, at every destination. */
  readonly backedUp: boolean;
  /** Ends every transfer of this file. */
  interrupt(path: string): void;
  /** The file is not as the record says: it changed, or is gone. */
  outdated(record: FileRecord): void;
}
