import type { Version } from '../version.ts';

/**
 * - `queued`, `failed`: some destination lacks the file; `failed` if it has been tried there.
 * - `confirmed`: every destination has it, and the source is to be removed.
 * - `kept`: every destination has it, and the source stays.
 * - `changed`: it changed under us, and waits for the source to call it ready again.
 * - `exhausted`, `cleanup_failed`: we gave up sending it, or removing it.
 */
export type FileState = 'queued' | 'failed' | 'confirmed' | 'kept' | 'changed' | 'exhausted' | 'cleanup_failed';

/** What a destination confirmed, for this version of the file or an earlier one. */
export interface Delivery {
  readonly name: string;
  readonly size: number;
  readonly mtimeMs: number;
  readonly crc: number;
  /** `completion.verify` let it pass with no checksum compared, which is not enough for a job. */
  readonly unproven?: true;
}

export interface Checkpoint {
  readonly name: string;
  readonly acknowledged: number;
  /** The destination's own. */
  readonly state: unknown;
}

export interface Failure {
  readonly attempts: number;
  /** Attempts in a row that gained nothing. */
  readonly setbacks: number;
  /** Attempts that started over, since one last advanced. */
  readonly restarts: number;
  /** When the file stopped gaining, in the instance's sending time. */
  readonly since: number;
  /** On the retry clock. */
  readonly dueAt: number;
  readonly lastError: string;
  /** It failed while the destination was thought to be up, so the fault may be the file's own. */
  readonly suspect: boolean;
}

/** One file's way to one destination. */
export interface Leg {
  readonly done?: true;
  readonly delivery?: Delivery;
  readonly checkpoint?: Checkpoint;
  readonly failure?: Failure;
  /** Pauses in a row that were due before it had gained anything. */
  readonly pauses?: number;
}

/** Why a source stays although nothing failed: it is open, a writer cannot be ruled out, or another instance needs it. */
export type Hold = 'open' | 'unseenWriter' | 'otherInstance';

/** The state of the step that removes or quarantines the source, once it has been put off. */
export interface Cleanup {
  readonly attempts: number;
  /** On the retry clock. */
  readonly dueAt: number;
  readonly lastError: string;
  /** `error` if the last try failed. */
  readonly cause?: Hold | 'error';
  /** How long it was last put off for a hold. */
  readonly heldMs?: number;
}

/** Why a file was given up. */
export interface Exhaustion {
  readonly attempts: number;
  readonly lastError: string;
  readonly destination: string;
  readonly lastTry: number;
  readonly bytesDone: number;
  /** The destination was down, so the file is tried again when it comes back. */
  readonly inOutage: boolean;
}

/** Transfer jobs name the file. Until the last has ended, they alone send it, and nothing removes it. */
export interface Claim {
  /** The instance would have sent this version anyway. */
  readonly ready: boolean;
  /** The job that this version is for. */
  readonly job?: string;
  /** The CRC32C of this version, by which it is known while the file grows. */
  readonly crc?: number;
}

export interface FileRecord {
  readonly path: string;
  /** New for each version. */
  readonly id: number;
  readonly version: Version;
  /** Epoch ms. */
  readonly queuedAt: number;
  readonly state: FileState;
  /** By the destination's key. */
  readonly legs: Readonly<Record<string, Leg | undefined>>;
  readonly cleanup?: Cleanup;
  readonly exhaustion?: Exhaustion;
  /** These bytes are in the totals already. */
  readonly counted?: true;
  /** Its deliveries may be old, so ask each destination whether it still holds them. */
  readonly audit?: true;
  readonly claim?: Claim;
}

export function isSending({ state }: FileRecord): boolean {
  return state === 'queued' || state === 'failed';
}

/** Its source is to be deleted, archived or quarantined. */
export function isLeaving({ state, cleanup, claim }: FileRecord): boolean {
  return !claim && (state === 'confirmed' || cleanup !== undefined);
}

/** A copy with changes. Unlike a spread, it gives all records one shape, which V8 handles much faster. */
export function revise(record: FileRecord, changes?: Partial<FileRecord>): FileRecord {
  const { path, id, version, queuedAt, state, legs, cleanup, exhaustion, counted, audit, claim } = record;
  const copy = { path, id, version, queuedAt, state, legs, cleanup, exhaustion, counted, audit, claim };
  return Object.assign(copy satisfies Record<keyof FileRecord, unknown>, changes);
}

export function withLeg(record: FileRecord, destination: string, leg: Leg): FileRecord {
  return revise(record, { legs: Object.assign({}, record.legs, { [destination]: leg }) });
}

export function mapLegs(record: FileRecord, change: (leg: Leg) => Leg): FileRecord['legs'] {
  return Object.fromEntries(Object.entries(record.legs).map(([key, leg]) => [key, leg && change(leg)]));
}

export function failuresOf(record: FileRecord): Failure[] {
  return Object.values(record.legs).flatMap((leg) => leg?.failure ?? []);
}
