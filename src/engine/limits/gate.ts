import { isPlausible } from '../../common/clock.ts';
import type { Schedule } from '../../schedule/schedule.ts';
import type { Table } from '../../store/table.ts';
import type { Emit } from '../events.ts';
import type { ScheduleStatus } from '../status.ts';
import type { Condition } from './condition.ts';

/** A release ends after this long with no file moving. Its failing files wait for the next release. */
const FRUITLESS_MS = 120_000;
/** How long a release waits for files that were still settling when it began. */
const SETTLING_MS = 10_000;
const KEY = 'cron';

export interface CronState {
  readonly label: string;
  readonly nextFire: number;
  /** A fire has not had its effect yet. */
  readonly owed: boolean;
}

/** `hold`: a deactivation, or an `onlyWhen` that is no longer met. */
export type PauseCause = 'window' | 'hold';

/** The instance, as its gate sees it. */
export interface Gated {
  readonly id: string;
  readonly active: boolean;
  readonly emit: Emit;
  /** No file that is released is waiting or on its way. */
  readonly sent: boolean;
  readonly settling: boolean;
  /** Files are going to a destination that is up. */
  readonly moving: boolean;
  /** A `queuedAt` that no queued file is past. */
  readonly latestQueuedAt: number;
  scan(): Promise<void>;
  /** Has the lanes follow `releasedUpTo` now, and not only at the next tick. */
  refresh(): void;
  /** Pauses the transfers of files that were queued after a time. */
  pause(cause: PauseCause, queuedAfter: number): void;
}

/** What a cron fire or a trigger starts: the files queued up to `upTo` may go, whatever the schedule says. */
interface Release {
  upTo: number;
  /** On the monotonic clock. */
  movedAt: number;
  scannedAt?: number;
}

/** Says which files the schedule lets go. It reads the wall clock at every tick, so a step is noticed at once. */
export class Gate {
  private windowOpen = false;
  private release: Release | undefined;
  /** Why nothing goes by the schedule, as of the last tick. */
  private hold: 'inactive' | 'unmet' | undefined;

  constructor(
    private readonly instance: Gated,
    private readonly table: Table<CronState>,
    public schedule: Schedule,
    private readonly condition: Pick<Condition, 'waitingFor'>,
  ) {}

  /** Files queued up to this time may go. Undefined while none may, not even a retry. */
  get releasedUpTo(): number | undefined {
    if (!this.instance.active) return undefined;
    const open = this.schedule.mode === 'immediate' || this.windowOpen;
    return open && !this.condition.waitingFor ? Infinity : this.release?.upTo;
  }

  get status(): ScheduleStatus {
    const { schedule } = this;
    const { waitingFor } = this.condition;
    const open = this.releasedUpTo !== undefined;
    if (schedule.mode === 'immediate') return { mode: schedule.mode, ...(waitingFor && { open, waitingFor }) };
    const next = schedule.mode === 'cron' ? schedule.nextFire(Date.now()) : schedule.at(Date.now()).until;
    const nextAt = next === Infinity ? undefined : new Date(next).toISOString();
    return { mode: schedule.mode, open, ...(nextAt && { nextAt }), ...(waitingFor && { waitingFor }) };
  }

  change(schedule: Schedule): void {
    // If the new window is shut, the next tick sees it close, and pauses the running transfers.
    if (this.schedule.mode === 'immediate' && schedule.mode === 'window') this.windowOpen = true;
    this.schedule = schedule;
  }

  tick(now: number): void {
    const { schedule } = this;
    this.followHold();
    if (schedule.mode === 'window') this.followWindow(schedule, now);
    else this.windowOpen = false;
    if (this.instance.active && schedule.mode === 'cron') this.followCron(schedule, now);
    if (this.release) this.followRelease(this.release);
  }

  /** Call as soon as the condition changes, or a file could start while status says that it waits. */
  followCondition(): void {
    this.followHold();
    this.instance.refresh();
  }

  releaseReady(): void {
    this.followHold();
    const release: Release = { upTo: Infinity, movedAt: performance.now() };
    this.release = release;
    void this.instance.scan().then(() => {
      release.upTo = this.instance.latestQueuedAt;
      release.scannedAt = release.movedAt = performance.now();
      this.instance.refresh();
    });
  }

  /** A hold that begins ends the release. So a trigger overrides `onlyWhen` only if that was unmet already. */
  private followHold(): void {
    const hold = !this.instance.active ? 'inactive' : this.condition.waitingFor ? 'unmet' : undefined;
    if (hold === this.hold) return;
    this.hold = hold;
    if (!hold) return;
    this.release = undefined;
    this.instance.pause('hold', -Infinity);
  }

  private followWindow(schedule: Extract<Schedule, { mode: 'window' }>, now: number): void {
    const { instance } = this;
    const { open } = schedule.at(now);
    if (open === this.windowOpen) return;
    this.windowOpen = open;
    if (!open && schedule.onWindowClose === 'pauseResume') instance.pause('window', this.release?.upTo ?? -Infinity);
    if (!instance.active) return;
    instance.emit({ type: open ? 'window-opened' : 'window-closed', context: { window: schedule.label } });
    if (!open) instance.emit({ type: 'schedule-complete', context: { mode: 'window' } });
  }

  /** The next fire is stored, so any number that passed while we were off, inactive or waiting count as one. */
  private followCron(schedule: Extract<Schedule, { mode: 'cron' }>, now: number): void {
    const { label } = schedule;
    const stored = this.table.get(KEY);
    const known = stored?.label === label ? stored : undefined;
    const fired = known !== undefined && now >= known.nextFire;
    const nextFire = Math.min(schedule.nextFire(now), Number.MAX_SAFE_INTEGER);
    const steppedBack = known !== undefined && nextFire < known.nextFire && isPlausible(now);
    const owed = fired || known?.owed === true;
    if (!known || fired || steppedBack) this.table.put(KEY, { label, nextFire, owed });
    if (!this.hold && (fired || (owed && !this.release))) {
      this.instance.emit({ type: 'schedule-triggered', context: { scope: this.instance.id } });
      this.releaseReady();
    }
  }

  private followRelease(release: Release): void {
    const { instance } = this;
    const now = performance.now();
    if (instance.moving) release.movedAt = now;
    if (release.scannedAt === undefined) return;
    const done = instance.sent && (!instance.settling || now - release.scannedAt > SETTLING_MS);
    if (!done && now - release.movedAt < FRUITLESS_MS) return;

    this.release = undefined;
    const cron = this.table.get(KEY);
    if (!cron?.owed || this.hold) return;
    this.table.put(KEY, { ...cron, owed: false });
    instance.emit({ type: 'schedule-complete', context: { mode: 'cron' } });
  }
}
