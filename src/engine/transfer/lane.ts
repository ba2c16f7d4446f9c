import { setMaxListeners } from 'node:events';
import { Timer } from '../../common/timer.ts';
import { messageOf } from '../../common/errors.ts';
import { SecretError } from '../../common/secret.ts';
import { log } from '../../common/log.ts';
import type { Egress, InstanceContext } from '../context.ts';
import { Fault } from '../destination.ts';
import { FileChanged } from '../disk/open-file.ts';
import { namesOf } from '../events.ts';
import type { Claimant, Quota, Slots } from '../limits/slots.ts';
import type { FileRecord } from '../queue/record.ts';
import { Attempt, Interrupted, Paused } from './attempt.ts';
import { Backlog } from './backlog.ts';
import { announceRetry, charge } from './retry.ts';
import { AbandonedUploads } from './abandoned-uploads.ts';
import { Link } from './circuit-breaker.ts';
import { transfer } from './transfer.ts';

const STALLED_MS = 2000;
const LARGE_FILE = 4 * 2 ** 20;
const LEAST_LOAD = 8 * LARGE_FILE;
const LOAD_PER_SLOT = LARGE_FILE / 8;
const REVIVE_EVERY_MS = 15 * 60_000;

/** Runs the transfers of one instance to one destination. Lanes do not wait for each other. */
export class Lane implements Claimant {
  /** By path, oldest first. */
  readonly attempts = new Map<string, Attempt>();
  readonly link = new Link();
  stalled = false;
  /** As the gate last said. */
  private releasedUpTo: number | undefined;
  private readonly backlog: Backlog;
  private readonly janitor: AbandonedUploads;
  private readonly alarm: Timer;
  /** Controllers are costly to make, so those that were not aborted serve again. */
  private readonly spareControllers: AbortController[] = [];
  /** The bytes of the running files, each counted up to LARGE_FILE. */
  private load = 0;
  /** How many transfers are waiting for a checkpoint to reach the disk. */
  private saving = 0;
  /** The attempt that the others wait for in an outage. */
  private probe: Attempt | undefined;
  private sinceRevivalMs = 0;
  private onIdle: (() => void) | undefined;

  constructor(
    private readonly context: InstanceContext,
    readonly egress: Egress,
    private readonly slots: Slots,
    readonly quota: Quota,
  ) {
    this.backlog = new Backlog(context.queue.records, egress.key, this.attempts);
    this.alarm = new Timer(context.stopping, () => slots.fill());
    this.janitor = new AbandonedUploads(context, egress);
    slots.join(this);
  }

  get priority(): number {
    return this.context.settings.priority;
  }

  get running(): number {
    return this.attempts.size;
  }

  /** No file that is released is waiting or on its way. */
  get sent(): boolean {
    return this.running === 0 && this.backlog.dueIn() === Infinity && !this.context.requests?.busy;
  }

  /** The destination is up, and a file is on its way there or only waits for its turn. */
  get moving(): boolean {
    return !this.link.outage && (this.running > 0 || this.backlog.dueIn() === 0);
  }

  /** A file could go now, but for a limit on slots, rate or bytes. */
  get blocked(): boolean {
    return this.releasedUpTo !== undefined && !this.link.outage && this.backlog.dueIn() === 0;
  }

  /** A file found now would wait: for the schedule, for the link, or behind others. */
  get backedUp(): boolean {
    if (this.releasedUpTo === undefined) return true;
    if (this.link.outage) return !this.sent;
    return this.context.settings.order === 'oldest' && this.blocked;
  }

  /** Nothing is left to do, or the destination has been down for the whole retry budget. */
  get drained(): boolean {
    if ((this.link.outage?.failingMs ?? -1) >= this.context.settings.retry.giveUpAfterMs) return true;
    return (this.sent || (this.running === 0 && this.context.throttle.allowanceLeft === 0)) && !this.janitor.working;
  }

  /** The destination is up, or it is time to try whether it is. */
  get reachable(): boolean {
    return !this.link.outage || (!this.probe && this.link.probeIn() === 0);
  }

  /** More large files at once would only share the link, and cost memory and CPU. */
  private get full(): boolean {
    return this.load >= Math.max(LEAST_LOAD, this.quota.limit * LOAD_PER_SLOT);
  }

  /** Call after each commit, and when the gate moves. */
  refresh(releasedUpTo: number | undefined): void {
    this.releasedUpTo = releasedUpTo;
    this.rewind();
    this.janitor.wake();
  }

  wantsSlot(): boolean {
    const { link } = this;
    if (link.outage ? this.probe : this.running >= link.window) return false;
    const requested = this.context.requests?.has(this.egress.key);
    if (!requested && (this.releasedUpTo === undefined || this.full)) return false;
    const dueIn = requested ? 0 : this.backlog.dueIn();
    if (dueIn === Infinity) return false;
    const wait = Math.max(dueIn, link.probeIn());
    if (wait > 0) this.alarm.within(wait);
    return wait === 0 && this.context.throttle.admits();
  }

  start(): boolean {
    const probe = this.link.outage !== undefined;
    const record =
      this.context.requests?.take(this.egress.key) ?? (probe ? this.backlog.takeProbe() : this.backlog.take());
    if (!record) return false;
    const controller = this.spareControllers.pop() ?? newController();
    const attempt = new Attempt(this.context, this.egress, record, controller, this);
    this.context.throttle.enter(attempt);
    this.attempts.set(record.path, attempt);
    this.context.queue.records.pickUp(record);
    if (probe) this.probe = attempt;
    void this.run(attempt, probe);
    return true;
  }

  giveWay(): void {
    const youngest = [...this.attempts.values()].findLast(({ signal }) => !signal.aborted);
    if (youngest) this.interrupt(youngest.record.path);
  }

  interrupt(path: string): void {
    this.attempts.get(path)?.controller.abort(new Interrupted());
  }

  pause(queuedAfter: number): void {
    for (const attempt of this.attempts.values()) if (this.holdsBack(attempt.record, queuedAfter)) attempt.pause();
  }

  /** Whether the schedule keeps this file from going now. */
  holdsBack({ queuedAt, path }: FileRecord, releasedUpTo = this.releasedUpTo ?? -Infinity): boolean {
    return queuedAt > releasedUpTo && !this.context.requests?.ignoresWindow(path);
  }

  /** Under a cap, a transfer that only waits for its reply makes room for the next. */
  bodySent(): void {
    this.slots.fill();
  }

  /** Waits for the store. Once half the transfers do, spacing its commits would only leave the link idle. */
  saved(): Promise<void> {
    const { store } = this.context.queue.records;
    if (2 * ++this.saving >= this.running) store.flushNow();
    return store.commit().finally(() => this.saving--);
  }

  /** Cuts transfers that have been silent for too long. Counting ticks keeps a suspended process from timing out. */
  tick(elapsedMs: number): void {
    if ((this.sinceRevivalMs += elapsedMs) >= REVIVE_EVERY_MS) this.revive();
    this.stalled = this.running > 0;
    for (const attempt of this.attempts.values()) {
      if (attempt.throttled > 0) attempt.alive();
      // A slow link can hold much in buffers where we cannot see it move, so each setback earns more patience.
      const patience = this.context.settings.retry.stallTimeoutMs * (1 + Math.min(attempt.failedSetbacks, 4) / 2);
      if (attempt.silentMs < STALLED_MS) this.stalled = false;
      if (attempt.silentMs >= patience) {
        attempt.controller.abort(new Fault('outage', `Nothing moved for ${patience / 1000} s`));
      }
      attempt.silentMs += elapsedMs;
    }
  }

  async stop(): Promise<void> {
    this.releasedUpTo = undefined;
    this.slots.leave(this);
    for (const path of this.attempts.keys()) this.interrupt(path);
    if (this.running > 0) await new Promise<void>((resolve) => (this.onIdle = resolve));
    await this.janitor.stop();
    await this.egress.destination.close();
  }

  private async run(attempt: Attempt, probe: boolean): Promise<void> {
    const gainsBefore = this.link.gains;
    const load = Math.min(LARGE_FILE, attempt.bytesLeft);
    this.load += load;
    try {
      if (await transfer(this.context, this.egress, attempt)) this.gained();
    } catch (error) {
      const alone = this.link.gains === gainsBefore || this.running === 1;
      this.failed(attempt, attempt.signal.aborted ? attempt.signal.reason : error, probe, alone);
      this.rewind();
    }
    this.load -= load;
    this.context.throttle.leave(attempt);
    this.attempts.delete(attempt.record.path);
    this.context.queue.records.putDown(attempt.record.path);
    if (this.probe === attempt) this.probe = undefined;
    if (!attempt.signal.aborted) this.spareControllers.push(attempt.controller);
    if (this.running === 0) this.onIdle?.();
    // No more confirmations are coming to share the commit.
    if (this.sent) this.context.queue.records.store.flushNow();
    this.slots.release(this);
  }

  private rewind(): void {
    this.backlog.rewind(this.context.settings.order, this.releasedUpTo ?? 0);
  }

  /** Repeated parts do not end an outage, but they show that another file is worth a try. */
  gainedPart(attempt: Attempt): void {
    if (!attempt.headway.repeating) return this.gained();
    if (this.probe !== attempt) return;
    this.probe = undefined;
    this.slots.fill();
  }

  /** The destination has taken a file, or a part of one. */
  private gained(): void {
    const { announced } = this.link;
    const { settings } = this.egress;
    this.link.gained();
    this.stalled = false;
    if (announced || this.link.gains === 1) this.revive();
    if (!announced) return;
    this.context.denials.recovered('egress', settings.name);
    this.context.emit({ type: 'destination-unreachable', context: namesOf(settings), active: false });
    this.janitor.resume();
  }

  /** Files that were given up in an outage must not need a site visit once it is over. */
  private revive(): void {
    const destination = this.egress.settings.label;
    this.sinceRevivalMs = 0;
    if (this.context.queue.records.totals.count('exhausted') === 0) return;
    this.context.queue
      .retryAll(
        ({ exhaustion, cleanup }) =>
          !cleanup && exhaustion?.inOutage === true && exhaustion.destination === destination,
      )
      .catch((error: unknown) => log.warn(`Cannot queue exhausted files again: ${messageOf(error)}`));
  }

  /** `alone`: no other transfer got through during this attempt. */
  private failed(attempt: Attempt, error: unknown, probe: boolean, alone: boolean): void {
    const { context, egress, link } = this;
    const record = attempt.liveRecord;
    if (!record) {
      // The file changed or was given up meanwhile, perhaps before this attempt's last checkpoint.
      if (attempt.saved) context.queue.abandon(egress.key, attempt.saved);
      return;
    }
    if (error instanceof Paused) context.queue.paused(record, egress.key, attempt.fruitful);
    if (error instanceof Interrupted) return;
    if (error instanceof FileChanged) return context.outdated(record);

    const fault =
      error instanceof Fault ? error : new Fault(error instanceof SecretError ? 'outage' : 'file', messageOf(error));
    if (fault.denied) context.denials.report('egress', egress.settings.name, fault.message);
    if (fault.kind === 'outage') {
      // It was under way when the destination went down, so it keeps its place and its budget.
      if (link.outage && !probe)
        return announceRetry(context, namesOf(egress.settings), attempt, fault, link.probeIn());
      const suspect = !probe && !attempt.headway.gained && record.legs[egress.key]?.failure?.suspect;
      if (attempt.headway.wasted || (alone && !suspect)) this.wentDown(fault);
    }
    charge(context, egress, record, { attempt, fault, link, probe });
  }

  private wentDown({ message }: Fault): void {
    const { context, link } = this;
    const { announced } = link;
    link.failed(message, this.running, context.queue.records.totals.sendingTime(), context.settings.retry);
    if (announced || !link.announced) return;
    context.emit({ type: 'destination-unreachable', context: namesOf(this.egress.settings), active: true, message });
  }
}

function newController(): AbortController {
  const controller = new AbortController();
  // Each part in flight listens.
  setMaxListeners(0, controller.signal);
  return controller;
}
