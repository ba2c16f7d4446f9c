import { isMissing, messageOf } from '../../common/errors.ts';
import type { Requests } from '../context.ts';
import { crcText } from '../crc32c.ts';
import { FileChanged } from '../disk/open-file.ts';
import type { Instance } from '../instance.ts';
import { failuresOf, isSending, type FileRecord } from '../queue/record.ts';
import type { Lane } from '../transfer/lane.ts';
import { sameVersion } from '../version.ts';
import type { JobStore } from './store.ts';
import { Claims } from './claims.ts';
import type { Job, JobOptions } from './job.ts';
import { FairQueue } from './fair-queue.ts';
import { JobError } from './error.ts';
import type { Reservation, Reservations } from './reservations.ts';
import { takeSnapshot } from './snapshot.ts';

const CHANGED = new JobError('FILE_CHANGED', 'The file was rewritten, cut short or removed after the job started');

/**
 * Runs the jobs of one instance, one at a time for each file. A job holds a reservation only while it is being sent
 * or could be, so one that waits for a window, a link or a retry is in nobody's way.
 */
export class JobRunner implements Requests {
  readonly claims: Claims;
  /** By path. */
  private readonly held = new Map<string, Reservation>();
  private readonly urgent: FairQueue;
  private readonly scheduled: FairQueue;

  constructor(
    readonly instance: Instance,
    private readonly jobs: JobStore,
    private readonly reservations: Reservations,
  ) {
    this.claims = new Claims(instance, jobs.demands(instance.id));
    this.urgent = new FairQueue(jobs.line(instance.id, true), jobs, reservations);
    this.scheduled = new FairQueue(jobs.line(instance.id, false), jobs, reservations);
    instance.requests = this;
    instance.queue.records.onClaimed = (path) => this.follow(path);
    instance.stopping.addEventListener('abort', () => this.held.forEach((held) => this.putBack(held)));
  }

  get waiting(): boolean {
    return !this.urgent.empty || !this.scheduled.empty;
  }

  get busy(): boolean {
    return this.held.size > 0 || this.openLines().some((line) => !line.empty);
  }

  has(destination: string): boolean {
    return this.nextFor(destination) !== undefined;
  }

  take(destination: string): FileRecord | undefined {
    const next = this.nextFor(destination);
    if (next && !next.lane.link.outage) this.activate(next.held);
    return next?.record;
  }

  ignoresWindow(path: string): boolean {
    return this.held.get(path)?.job.ignoreWindow ?? false;
  }

  /** Why a new job for this file would have to wait, if it would. */
  obstacle(job: JobOptions & { readonly path: string }): string | undefined {
    if (!this.isOpenTo(job)) return 'the instance is inactive, outside its schedule or out of allowance';
    if (this.offline) return 'a destination is down';
    return this.canStart(job) ? undefined : `${job.path} is busy with another job, or waits to be tried again`;
  }

  /** Tells whether there was a job to start. */
  startNext(): boolean {
    // While a destination is down, one job at a time serves as its probe.
    if ((this.offline && this.held.size > 0) || !this.instance.lanes.some((lane) => lane.reachable)) return false;
    let job: Job | undefined;
    for (const line of this.openLines()) job ??= line.next((next) => this.canStart(next));
    if (!job || !this.mounted) return false;
    this.start(job);
    return true;
  }

  start(job: Job): void {
    const held: Reservation = { job, assigned: false, idleMs: 0 };
    this.held.set(job.path, held);
    this.reservations.held.add(held);
    this.prepare(held).catch((error: unknown) => this.holds(held) && this.fail(held.job, error));
  }

  /** Takes back the reservations that are of no use now. */
  review(elapsedMs: number, idleTimeoutMs: number): void {
    for (const held of this.held.values()) {
      const { job } = held;
      const sending = this.instance.lanes.filter((lane) => lane.attempts.get(job.path)?.signal.aborted === false);
      const silences = sending.map((lane) => lane.attempts.get(job.path)?.silentMs ?? 0);
      held.idleMs = held.assigned && sending.length > 0 ? Math.min(...silences) : held.idleMs + elapsedMs;
      if (held.idleMs > idleTimeoutMs) {
        this.instance.interrupt(job.path);
        this.putBack(held, { turn: this.jobs.nextId(), message: `Nothing moved for ${idleTimeoutMs / 1000} s` });
      } else if (held.assigned && sending.some(({ link }) => !link.outage)) this.activate(held);
      else if (held.assigned && sending.length === 0 && !this.canSend(job)) this.postpone(held);
    }
  }

  /** What the destination that is furthest behind has been sent. */
  bytesSent({ transferId, path, bytesSent }: Job, acknowledgedOnly = false): number {
    const record = this.recordOf(path);
    if (record?.claim?.job !== transferId) return bytesSent;
    const sentOn = ({ egress, attempts }: Lane): number => {
      const leg = record.legs[egress.key];
      const attempt = acknowledgedOnly ? undefined : attempts.get(path);
      return leg?.done ? record.version.size : (attempt?.bytesDone ?? leg?.checkpoint?.acknowledged ?? 0);
    };
    return Math.min(...this.instance.lanes.map(sentOn));
  }

  end(job: Job, outcome: Partial<Job>): Job {
    const held = this.held.get(job.path);
    if (held?.job.transferId === job.transferId) this.release(held);
    const ended = this.jobs.put({ ...job, bytesSent: this.bytesSent(job), endedAt: Date.now(), ...outcome });
    this.claims.settle(job.path, job.transferId);
    return ended;
  }

  private get offline(): boolean {
    return this.instance.lanes.some(({ link }) => link.outage);
  }

  /** Files that are only out of reach must not fail their jobs. */
  private get mounted(): boolean {
    try {
      this.instance.volumes.requireMounted(this.instance.settings.ingress.path);
      return true;
    } catch (error) {
      this.instance.denials.report('ingress', this.instance.source.root, messageOf(error));
      return false;
    }
  }

  private recordOf(path: string): FileRecord | undefined {
    return this.instance.queue.records.get(path);
  }

  private holds(held: Reservation): boolean {
    return this.reservations.held.has(held);
  }

  private isOpenTo({ ignoreWindow }: Pick<JobOptions, 'ignoreWindow'>): boolean {
    const { active, gate, throttle } = this.instance;
    return active && (ignoreWindow || gate.releasedUpTo !== undefined) && throttle.allowanceLeft > 0;
  }

  /** The urgent one comes first. */
  private openLines(): FairQueue[] {
    return [this.urgent, this.scheduled].filter((line) => this.isOpenTo({ ignoreWindow: line === this.urgent }));
  }

  private isDueOn(lane: Lane, record: FileRecord): boolean {
    const leg = record.legs[lane.egress.key];
    return !leg?.done && (leg?.failure?.dueAt ?? 0) <= this.instance.queue.records.totals.now() && lane.reachable;
  }

  private canSend(job: JobOptions & { readonly path: string }): boolean {
    const record = this.recordOf(job.path);
    if (!this.isOpenTo(job)) return false;
    return !record?.claim?.job || !isSending(record) || this.instance.lanes.some((lane) => this.isDueOn(lane, record));
  }

  private canStart(job: JobOptions & { readonly path: string; readonly transferId?: string }): boolean {
    const { path } = job;
    const { lanes, completion } = this.instance;
    if (this.held.has(path) || completion.defers(path, this.recordOf(path))) return false;
    if (lanes.some(({ attempts }) => attempts.get(path)?.signal.aborted)) return false;
    // A job that has begun keeps its file, unless it waits for a window that this one ignores.
    const ownerId = this.recordOf(path)?.claim?.job;
    const owner = ownerId === undefined || ownerId === job.transferId ? undefined : this.jobs.get(ownerId);
    if (owner?.state === 'PENDING' && this.isOpenTo(owner)) return false;
    return this.canSend(job);
  }

  private nextFor(destination: string): { held: Reservation; lane: Lane; record: FileRecord } | undefined {
    for (const [path, held] of this.held) {
      const lane = this.instance.lanes.find(({ egress }) => egress.key === destination);
      if (!lane || !held.assigned || lane.attempts.has(path) || !this.isOpenTo(held.job)) continue;
      const record = this.recordOf(path);
      if (record && this.isDueOn(lane, record)) return { held, lane, record };
    }
    return undefined;
  }

  private async prepare(held: Reservation): Promise<void> {
    const { source } = this.instance;
    const { transferId, path, startedAt } = held.job;
    const carryOn = (): void => {
      if (!this.holds(held)) throw new Error('The job has lost its reservation');
      held.idleMs = 0;
    };
    const { version } = await (await source.catalogue()).find(path);
    const record = this.recordOf(path);
    const resumed =
      record?.claim?.job === transferId && (startedAt !== undefined || sameVersion(record.version, version));
    const snapshot = resumed ? undefined : await takeSnapshot(source, held.job, carryOn);
    carryOn();
    if (snapshot) {
      this.claims.assign(transferId, snapshot);
      held.job = this.jobs.put({ ...held.job, size: snapshot.version.size, sourceChecksum: crcText(snapshot.crc) });
    }
    held.assigned = true;
    this.follow(path);
    this.instance.refresh();
  }

  /** Ends the job if its file's record has come to an end. */
  private follow(path: string): void {
    const held = this.held.get(path);
    const record = this.recordOf(path);
    if (!held?.assigned || (record && isSending(record))) return;
    if (record?.exhaustion) return this.fail(held.job, new Error(record.exhaustion.lastError));
    const locations = this.instance.lanes.flatMap(({ egress }) => {
      const { done, delivery } = record?.legs[egress.key] ?? {};
      return done && delivery && delivery.crc === record?.claim?.crc ? [egress.destination.locate(delivery.name)] : [];
    });
    if (locations.length < this.instance.lanes.length) return this.fail(held.job, CHANGED);
    this.activate(held);
    const [location, ...others] = locations;
    const otherLocations = others.length > 0 ? others : undefined;
    this.end(held.job, { state: 'VALIDATED', targetChecksum: held.job.sourceChecksum, location, otherLocations });
  }

  private activate(held: Reservation): void {
    const { state, startedAt = Date.now() } = held.job;
    if (state !== 'ACTIVE') held.job = this.jobs.put({ ...held.job, state: 'ACTIVE', startedAt, message: undefined });
  }

  private fail(job: Job, error: unknown): void {
    const cause = error instanceof FileChanged || isMissing(error) ? CHANGED : error;
    const code = cause instanceof JobError ? cause.code : 'TRANSFER_FAILED';
    this.end(job, { state: 'FAILED', code, message: messageOf(cause) });
  }

  /** A job that failed goes to the back, since the fault may be its own. If nothing arrived, it has not started. */
  private postpone(held: Reservation): void {
    const { job } = held;
    const record = this.recordOf(job.path);
    const message = record && failuresOf(record)[0]?.lastError;
    const untouched = this.offline && this.bytesSent(job, true) === 0;
    const startedAt = untouched ? undefined : job.startedAt;
    this.putBack(held, { message, startedAt, turn: message ? this.jobs.nextId() : job.turn });
  }

  private putBack(held: Reservation, changes: Partial<Job> = {}): void {
    const bytesSent = this.bytesSent(held.job, true);
    const waitingSince = bytesSent > held.job.bytesSent ? Date.now() : held.job.waitingSince;
    const job: Job = { ...held.job, state: 'PENDING', bytesSent, waitingSince, ...changes };
    this.release(held);
    if (job.queueable || job.startedAt !== undefined) this.jobs.put(job);
    else this.fail(job, new JobError('CANNOT_START', job.message ?? 'It could not start, and may not be queued'));
  }

  private release(held: Reservation): void {
    this.held.delete(held.job.path);
    this.reservations.held.delete(held);
  }
}
