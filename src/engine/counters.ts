import type { Fault } from './destination.ts';
import type { EngineEvent } from './events.ts';
import type { ScanReport } from './source.ts';

/** The fields of an attempt that the counters use. */
interface CountedAttempt {
  readonly number: number;
  readonly bytesDone: number;
  /** When it began to send, on the monotonic clock, and how much the destination had by then. */
  began?: { readonly at: number; readonly bytesDone: number };
}

/** What one instance has done at all its destinations of one type. */
export class DestinationCounters {
  readonly started = { filesStarted: 0, retryAttempts: 0, resumeRecoveries: 0 };
  readonly success = { filesReplicated: 0, bytesReplicated: 0, transferDurationMs: 0, bytesSent: 0 };
  readonly retry = { filesFailed: 0, transferDurationMs: 0, verificationFailures: 0 };
  readonly exhausted = { filesFailed: 0, transferDurationMs: 0, verificationFailures: 0 };
  /** Attempts that failed before sending: in opening the file, or in checking an earlier delivery. */
  readonly error = { filesFailed: 0 };
  readonly link = { connectFailures: 0, authFailures: 0, writeFailures: 0, throttleDelayMs: 0 };

  begin(attempt: CountedAttempt): void {
    attempt.began = { at: performance.now(), bytesDone: attempt.bytesDone };
    this.started.filesStarted++;
    if (attempt.number > 1) this.started.retryAttempts++;
    if (attempt.bytesDone > 0) this.started.resumeRecoveries++;
  }

  succeed({ began }: CountedAttempt, size: number): void {
    if (!began) return;
    this.success.filesReplicated++;
    this.success.bytesReplicated += size;
    this.success.bytesSent += size - began.bytesDone;
    this.success.transferDurationMs += performance.now() - began.at;
  }

  fail({ began }: CountedAttempt, { denied, kind, mismatch }: Fault, result: 'retry' | 'exhausted'): void {
    this[began || result === 'exhausted' ? result : 'error'].filesFailed++;
    if (!began) return;
    this[result].transferDurationMs += performance.now() - began.at;
    if (mismatch) this[result].verificationFailures++;
    this.link[denied ? 'authFailures' : kind === 'outage' ? 'connectFailures' : 'writeFailures']++;
  }
}

/** What one instance has done since the process started. They only rise, and outlive a change of its settings. */
export class Counters {
  readonly files = { replicated: 0, bytes: 0, givenUp: 0, retained: 0, quarantined: 0 };
  readonly messages = { written: 0, duplicates: 0, deadLetters: 0, dropped: 0 };
  readonly discovery = { scanCount: 0, scanDurationMs: 0, filesDiscovered: 0, scanErrors: 0, permissionDenied: 0 };
  readonly schedule = { scheduleTriggers: 0, filesReleased: 0 };
  private readonly destinations: Partial<Record<string, DestinationCounters>> = {};

  at(destinationType: string): DestinationCounters {
    return (this.destinations[destinationType] ??= new DestinationCounters());
  }

  hear({ type }: EngineEvent): void {
    if (type === 'file-ready') this.discovery.filesDiscovered++;
    else if (type === 'permission-denied') this.discovery.permissionDenied++;
    else if (type === 'schedule-triggered') this.schedule.scheduleTriggers++;
    else if (type === 'file-quarantined') this.files.quarantined++;
  }

  scanned({ durationMs, errors }: ScanReport): void {
    this.discovery.scanCount++;
    this.discovery.scanDurationMs += durationMs;
    this.discovery.scanErrors += errors.length;
  }
}
