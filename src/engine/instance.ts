import { setMaxListeners } from 'node:events';
import { messageOf } from '../common/errors.ts';
import { atMost } from '../common/wait.ts';
import { log } from '../common/log.ts';
import type { InstanceSettings } from '../config/settings.ts';
import type { Schedule } from '../schedule/schedule.ts';
import type { Store } from '../store/store.ts';
import { CompletionRunner } from './completion/runner.ts';
import type { Egress, InstanceContext, Requests, Sharing } from './context.ts';
import { Counters } from './counters.ts';
import { Denials } from './denials.ts';
import { statOf } from './disk/durable.ts';
import { SpaceWatch } from './disk/space.ts';
import type { Volumes } from './disk/volumes.ts';
import type { Emit } from './events.ts';
import { QueueIntake } from './intake.ts';
import { Activation } from './limits/activation.ts';
import { Budget, type BudgetPlan } from './limits/budget.ts';
import { Gate, type Gated } from './limits/gate.ts';
import type { Quota, Slots } from './limits/slots.ts';
import { Throttle } from './limits/throttle.ts';
import { NoticeLog } from './notices.ts';
import { Queue } from './queue/queue.ts';
import type { FileRecord } from './queue/record.ts';
import { FileTable } from './queue/file-table.ts';
import { reportNotices } from './report-notices.ts';
import { reportLimits, reportWork } from './report.ts';
import { publicPath, type LiveIntake, type Source } from './source.ts';
import type { InstanceControl, InstanceStatus, Notice } from './status.ts';
import { Lane } from './transfer/lane.ts';
import { versionOf } from './version.ts';

const TICK_MS = 500;
const TICKS_PER_UPKEEP = 4;
/** A share that hangs must not hold up the start. */
const WATCH_START_MS = 1000;

/** What all instances of a process share. */
export interface Engine {
  readonly store: Store;
  readonly slots: Slots;
  readonly volumes: Volumes;
  readonly budget: Budget;
  /** By instance id. */
  readonly counters: Map<string, Counters>;
  readonly emit: Emit;
  readonly diskLowPercent: number;
  /** Whether sources watch for new files. Off for a single pass. */
  readonly watch: boolean;
  /** Look for kept files at their destinations again, and send those that are missing. */
  readonly auditKept?: boolean;
}

/** An instance's settings, with those about time made ready to evaluate. */
export interface Plan {
  readonly settings: InstanceSettings;
  readonly schedule: Schedule;
  readonly budget: BudgetPlan;
}

/** One source, its queue, a lane to each destination, and the completion of what they have all confirmed. */
export class Instance implements InstanceContext, InstanceControl, Gated {
  readonly id: string;
  settings: InstanceSettings;
  readonly source: Source;
  readonly queue: Queue;
  readonly denials: Denials;
  readonly counters: Counters;
  readonly volumes: Volumes;
  readonly throttle: Throttle;
  readonly emit: Emit;
  readonly intake: QueueIntake;
  readonly lanes: readonly Lane[];
  readonly gate: Gate;
  readonly space: SpaceWatch;
  private readonly life = new AbortController();
  readonly stopping = this.life.signal;
  readonly completion: CompletionRunner;
  requests: Requests | undefined;
  private readonly activation: Activation;
  private readonly quota: Quota = { limit: 0, used: 0 };
  private readonly noticeLog: NoticeLog;
  private ticks = 0;
  private ticker: NodeJS.Timeout | undefined;
  private unsubscribe: (() => void) | undefined;
  private releasedUpTo: number | undefined;

  constructor(
    private readonly engine: Engine,
    private readonly firstPlan: Plan,
    egresses: readonly Egress[],
    createSource: (intake: LiveIntake) => Source,
    readonly sharing: Sharing,
    private readonly configError: () => string | undefined,
  ) {
    const { id: instance, completion, ingress } = (this.settings = firstPlan.settings);
    setMaxListeners(0, this.stopping);
    this.id = instance;
    this.volumes = engine.volumes;
    this.counters = engine.counters.get(instance) ?? new Counters();
    engine.counters.set(instance, this.counters);
    this.emit = (event) => {
      this.counters.hear(event);
      engine.emit(Object.assign(event, { instance }));
    };
    this.denials = new Denials(this.emit);
    const keys = egresses.map(({ key }) => key);
    const records = new FileTable(engine.store, instance, keys, this.stopping);
    // A file that was kept is not removed on the strength of a delivery made long ago.
    const auditKept = engine.auditKept === true || completion.onSuccess !== 'keep';
    this.queue = new Queue(records, completion, auditKept, this.counters);
    this.activation = new Activation(engine.store, records.table('control'));
    this.gate = new Gate(this, records.table('control'), firstPlan.schedule);
    this.throttle = new Throttle(new Budget(records.table('control'), this.emit), engine.budget);
    this.noticeLog = new NoticeLog(instance);
    this.space = new SpaceWatch('ingress', ingress.path, (event) => {
      this.emit(event);
      if (!event.active) return;
      this.completion.reconsiderUnseenWriters().catch((error: unknown) => log.warn(`${instance}: ${messageOf(error)}`));
    });
    this.completion = new CompletionRunner(this);
    this.intake = new QueueIntake(this, this.completion);
    this.source = createSource(this.intake);
    this.lanes = egresses.map((egress) => new Lane(this, egress, engine.slots, this.quota));
  }

  get configuredEnabled(): boolean {
    return this.settings.enabled;
  }

  get active(): boolean {
    return this.activation.override ?? this.settings.enabled;
  }

  get settling(): boolean {
    return this.source.settling;
  }

  get sent(): boolean {
    return this.engine.store.settled && this.lanes.every((lane) => lane.sent);
  }

  get moving(): boolean {
    return this.throttle.allowanceLeft > 0 && this.lanes.some((lane) => lane.moving);
  }

  get backedUp(): boolean {
    return this.lanes.every((lane) => lane.backedUp);
  }

  get latestQueuedAt(): number {
    return this.queue.records.totals.latestQueuedAt;
  }

  get notices(): Notice[] {
    return reportNotices(this.settings.ingress.path, this.source, this.intake, this.queue.records, this.space);
  }

  /** Whether it has done all it can for now. Ask when the store has settled. */
  get drained(): boolean {
    return !this.settling && this.completion.idle && !this.intake.sweeping && this.lanes.every((lane) => lane.drained);
  }

  async start(): Promise<void> {
    await this.queue.open();
    this.ticker = setInterval(() => this.tick(), TICK_MS);
    this.unsubscribe = this.engine.store.onCommit(() => this.refresh());
    await this.apply(this.firstPlan);
  }

  /** Takes new settings without disturbing a transfer. The ingress, egress and completion must be as they were. */
  async apply({ settings, schedule, budget }: Plan): Promise<void> {
    this.settings = settings;
    this.quota.limit = settings.limits.maxConcurrentFiles;
    this.gate.change(schedule);
    this.throttle.own.apply(budget);
    await this.followActivation();
  }

  /** Call before `start`: an operator's say holds across a relaunch, even one that was not stored. */
  succeed(predecessor: Instance): void {
    this.activation.override = predecessor.activation.override;
  }

  async stop(): Promise<void> {
    this.life.abort();
    this.unsubscribe?.();
    clearInterval(this.ticker);
    await Promise.all([this.source.stop(), this.completion.finishWork(), ...this.lanes.map((lane) => lane.stop())]);
    await this.intake.sweeping;
    this.throttle.own.allowance?.save();
    this.throttle.shared.allowance?.save();
  }

  status(): InstanceStatus {
    const scan = this.intake.lastScan;
    const { records } = this.source;
    const configError = this.configError();
    const { notices } = this;
    return {
      instance: this.id,
      active: this.active,
      configuredEnabled: this.configuredEnabled,
      ...(configError && { configError }),
      schedule: this.gate.status,
      ...reportLimits(this.throttle),
      ...reportWork(this.queue.records, this.lanes, this.completion.quarantine),
      ...(records && { records }),
      ...(scan && { lastScan: { notReady: this.intake.notReady, skipped: scan.skipped, examples: scan.examples } }),
      ...(notices.length > 0 && { notices }),
    };
  }

  trigger({ ignoreWindow }: { readonly ignoreWindow: boolean }): void {
    this.counters.schedule.scheduleTriggers++;
    if (ignoreWindow) this.gate.releaseReady();
    this.followGate();
    this.redrive().catch((error: unknown) => log.warn(`${this.id}: the trigger failed: ${messageOf(error)}`));
  }

  /** Scans, and tries again at once whatever has failed. */
  async redrive(): Promise<void> {
    for (const { link } of this.lanes) link.hurry();
    await this.queue.retryAll(({ path }) => !this.completion.defers(path));
    await this.scan();
    this.engine.slots.fill();
  }

  async setActivation(active: boolean | undefined, persist: boolean): Promise<void> {
    await this.activation.set(active, persist);
    this.emit({ type: this.active ? 'instance-activated' : 'instance-deactivated', context: { source: 'control' } });
    await this.followActivation();
  }

  async requeue(only?: string): Promise<number> {
    for (const { link } of this.lanes) link.hurry();
    const exhausted = await this.queue.retryAll(
      ({ state, path }) =>
        state === 'exhausted' && (only === undefined || only === publicPath(path)) && !this.completion.defers(path),
    );
    // It was ready once, and any marker went when it did.
    const quarantined = await this.completion.quarantine.release(only, (path) => {
      const stats = statOf(`${this.source.root}/${path}`);
      if (stats) this.intake.offer(path, versionOf(stats), Date.now());
    });
    await this.engine.store.commit();
    return exhausted + quarantined;
  }

  scan(): Promise<void> {
    return this.source.scan();
  }

  pause(queuedAfter: number): void {
    for (const lane of this.lanes) lane.pause(queuedAfter);
  }

  interrupt(path: string): void {
    for (const lane of this.lanes) lane.interrupt(path);
  }

  outdated(record: FileRecord): void {
    this.intake.outdated(record);
  }

  removed(record: FileRecord): void {
    this.intake.removed(record);
  }

  private async followActivation(): Promise<void> {
    const watching = this.active && this.engine.watch && !this.stopping.aborted && this.source.watch();
    this.gate.tick(Date.now());
    this.refresh();
    if (!this.active) await this.source.stop();
    else if (watching) await atMost(WATCH_START_MS, watching);
  }

  private tick(): void {
    const now = Date.now();
    this.throttle.tick(now);
    this.gate.tick(now);
    this.space.tick(this.engine.diskLowPercent);
    this.completion.retention.tick();
    for (const lane of this.lanes) lane.tick(TICK_MS);
    this.followGate();
    if (++this.ticks % TICKS_PER_UPKEEP > 0) return;
    this.intake.closedFiles.expire(now - this.settings.completion.writerGrace);
    // A single pass ends with its own account.
    if (this.engine.watch) this.noticeLog.update(this.notices);
  }

  private followGate(): void {
    if (this.releasedUpTo !== this.gate.releasedUpTo) this.refresh();
    this.queue.records.totals.setSending(this.releasedUpTo !== undefined && this.throttle.allowanceLeft > 0);
    this.engine.slots.fill();
  }

  /** Starts whatever can start. */
  refresh(): void {
    this.releasedUpTo = this.gate.releasedUpTo;
    this.completion.refresh();
    for (const lane of this.lanes) lane.refresh(this.releasedUpTo);
    this.followGate();
  }
}
