import { setMaxListeners } from 'node:events';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { atMost } from '../common/wait.ts';
import type { InstanceSettings } from '../config/settings.ts';
import { lstat } from '../fs/calls.ts';
import { instanceTable } from '../store/keys.ts';
import type { Sharing } from './completion/hold.ts';
import type { CompletionRunner } from './completion/runner.ts';
import type { Counters } from './counters.ts';
import type { Denials } from './denials.ts';
import type { Egress } from './destination.ts';
import type { Engine, Plan } from './engine.ts';
import type { Emit } from './events.ts';
import type { RingBuffer } from './eviction/ring-buffer.ts';
import { noticesOf, statusOf } from './instance-status.ts';
import type { QueueIntake } from './intake.ts';
import type { JobHost } from './jobs/host.ts';
import { Activation } from './limits/activation.ts';
import { Condition } from './limits/condition.ts';
import { Gate, type Gated, type PauseCause } from './limits/gate.ts';
import type { Quota } from './limits/slots.ts';
import type { Throttle } from './limits/throttle.ts';
import { NoticeLog } from './notices.ts';
import type { BundleStore } from './payload/bundle-store.ts';
import { INDEX } from './queue/file-table.ts';
import type { Queue } from './queue/queue.ts';
import { exhaustionOf, type FileRecord } from './queue/record.ts';
import { publicPath, type LiveIntake, type Source } from './source.ts';
import type { SpaceWatch } from './space.ts';
import type { InstanceControl, InstanceStatus, Notice } from './status.ts';
import type { Lane, Requests } from './transfer/lane.ts';
import { versionOf } from './version.ts';
import { wire } from './wiring.ts';

const TICK_MS = 500;
const TICKS_PER_UPKEEP = 4;
/** A share that hangs must not hold up the start. */
const WATCH_START_MS = 1000;

/** Starts and stops the parts of one instance, keeps them in step with its schedule, and takes its commands. */
export class Instance implements InstanceControl, Gated, JobHost {
  readonly id: string;
  settings: InstanceSettings;
  readonly source: Source;
  readonly queue: Queue;
  readonly counters: Counters;
  readonly throttle: Throttle;
  readonly emit: Emit;
  readonly intake: QueueIntake;
  readonly lanes: readonly Lane[];
  readonly gate: Gate;
  readonly space: SpaceWatch;
  readonly completion: CompletionRunner;
  readonly ringBuffer: RingBuffer | undefined;
  requests: Requests | undefined;
  mounted = true;
  private readonly life = new AbortController();
  readonly stopping = this.life.signal;
  private readonly bundles: BundleStore;
  private readonly denials: Denials;
  private readonly activation: Activation;
  private readonly condition: Condition;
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
    sharing: Sharing,
    private readonly configError: () => string | undefined,
  ) {
    this.settings = firstPlan.settings;
    this.id = this.settings.id;
    setMaxListeners(0, this.stopping);
    this.noticeLog = new NoticeLog(this.id);
    ({
      source: this.source,
      queue: this.queue,
      counters: this.counters,
      throttle: this.throttle,
      emit: this.emit,
      intake: this.intake,
      lanes: this.lanes,
      space: this.space,
      completion: this.completion,
      bundles: this.bundles,
      ringBuffer: this.ringBuffer,
      denials: this.denials,
    } = wire(engine, this, this.quota, egresses, createSource, sharing));
    this.activation = new Activation(engine.store, instanceTable(engine.store, this.id, 'control'));
    this.condition = new Condition(this.id, firstPlan.onlyWhen, () => this.gate.followCondition());
    this.gate = new Gate(this, instanceTable(engine.store, this.id, 'control'), firstPlan.schedule, this.condition);
  }

  get configuredEnabled(): boolean {
    return this.settings.enabled;
  }

  get active(): boolean {
    return this.activation.override ?? this.settings.enabled;
  }

  get settling(): boolean {
    return this.source.settling || !this.intake.units.idle;
  }

  get sent(): boolean {
    return this.engine.store.settled && this.lanes.every((lane) => lane.sent);
  }

  get moving(): boolean {
    return this.lanes.some((lane) => lane.moving);
  }

  get latestQueuedAt(): number {
    return this.queue.totals.latestQueuedAt;
  }

  get notices(): Notice[] {
    return noticesOf(this, this.engine.store);
  }

  /** Whether it has done all it can for now. Ask when the store has settled. */
  get drained(): boolean {
    return !this.settling && this.completion.idle && !this.intake.sweeping && this.lanes.every((lane) => lane.drained);
  }

  async start(): Promise<void> {
    await this.queue.open();
    await this.intake.units.open();
    await this.bundles.keepOnly(this.queue.rules.destinations, this.queue);
    for (const { backlog } of this.lanes) await backlog.open();
    this.space.tick(this.engine.diskLowPercent);
    this.ticker = setInterval(() => this.tick(), TICK_MS);
    this.unsubscribe = this.engine.store.onCommit(() => this.refresh());
    if (this.settings.historyOf === undefined) this.throttle.own.allowance?.raiseAlarmAgain();
    await this.apply(this.firstPlan);
  }

  /** Takes new settings without disturbing a transfer. The ingress, egress and completion must be as they were. */
  async apply({ settings, schedule, onlyWhen, budget }: Plan): Promise<void> {
    this.settings = settings;
    this.quota.limit = settings.limits.maxConcurrentFiles;
    this.gate.change(schedule);
    this.throttle.own.apply(budget);
    await atMost(WATCH_START_MS, this.condition.change(onlyWhen));
    await this.followActivation();
  }

  /** Call before `start`: an operator's activation holds across a relaunch, even one that was not stored. */
  inheritActivation(predecessor: Instance): void {
    this.activation.override = predecessor.activation.override;
  }

  async stop(): Promise<void> {
    this.life.abort();
    this.unsubscribe?.();
    clearInterval(this.ticker);
    // Removals need the source to watch for writers until the last has ended.
    const stopSource = Promise.all([this.completion.finishWork(), this.ringBuffer?.working]).then(() =>
      this.source.stop(),
    );
    await Promise.all([stopSource, ...this.lanes.map((lane) => lane.stop())]);
    await Promise.all([this.intake.sweeping, this.intake.units.finishWork()]);
    this.throttle.own.allowance?.save();
    this.throttle.shared.allowance?.save();
  }

  status(): InstanceStatus {
    return statusOf(this, this.configError());
  }

  trigger({ ignoreWindow }: { readonly ignoreWindow: boolean }): void {
    this.counters.schedule.scheduleTriggers++;
    if (ignoreWindow) this.gate.releaseReady();
    this.followGate();
    this.redrive().catch((error: unknown) => log.warn(`${this.id}: the trigger failed: ${messageOf(error)}`));
  }

  /** Scans, and tries again at once whatever has failed. */
  async redrive(): Promise<void> {
    for (const { backlog } of this.lanes) backlog.bundler?.retryNow();
    await this.retry(() => true);
    await this.scan();
    this.flush();
  }

  /** The files that are queued now wait for no bundle to fill. */
  flush(): void {
    for (const { backlog } of this.lanes) backlog.flush(this.latestQueuedAt);
    this.engine.slots.fill();
  }

  async setActivation(active: boolean | undefined, persist: boolean): Promise<void> {
    await this.activation.set(active, persist);
    this.emit({ type: this.active ? 'instance-activated' : 'instance-deactivated', context: { source: 'control' } });
    await this.followActivation();
  }

  async requeue(only?: string): Promise<number> {
    const exhausted = await this.retry(
      (record) => exhaustionOf(record) !== undefined && (only === undefined || only === publicPath(record.path)),
    );
    // A quarantined file skips the test of readiness: it passed once, and its marker has been removed since.
    const quarantined = await this.completion.quarantine.release(only, async (path) => {
      const stats = await lstat(`${this.source.root}/${path}`);
      if (stats) await this.intake.offer(path, versionOf(stats), Date.now());
    });
    await this.engine.store.commit();
    return exhausted + quarantined;
  }

  scan(): Promise<void> {
    return this.source.scan();
  }

  pause(cause: PauseCause, queuedAfter: number): void {
    for (const lane of this.lanes) lane.pause(cause, queuedAfter);
  }

  maySend(ignoreWindow: boolean): boolean {
    const open = this.active && (ignoreWindow || this.gate.releasedUpTo !== undefined);
    return open && this.lanes.some(hasAllowance);
  }

  isBeingRemoved(path: string): boolean {
    return this.completion.deferIfBusy(path, this.queue.get(path));
  }

  async requireReachable(): Promise<void> {
    try {
      await this.engine.volumes.requireMounted(this.settings.ingress.path);
      this.mounted = true;
    } catch (error) {
      this.mounted = false;
      this.denials.report('ingress', this.source.root, messageOf(error));
      throw error;
    }
  }

  serve(requests: Requests): void {
    this.requests = requests;
  }

  refresh(): void {
    if (this.stopping.aborted) return;
    this.releasedUpTo = this.gate.releasedUpTo;
    this.completion.refresh();
    for (const lane of this.lanes) lane.refresh(this.releasedUpTo);
    this.followGate();
  }

  /** Gives a fresh retry budget to the files in trouble that pass `wanted`. Returns how many. */
  private async retry(wanted: (record: FileRecord) => boolean): Promise<number> {
    let count = 0;
    for (const { breaker } of this.lanes) breaker.probeNow();
    await this.queue.walk((record) => {
      if (!wanted(record) || this.completion.deferIfBusy(record.path)) return;
      if (this.queue.apply(record, { type: 'retried' })) count++;
    }, INDEX.troubled());
    return count;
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
    void this.condition.update();
    this.gate.tick(now);
    this.space.tick(this.engine.diskLowPercent);
    this.completion.retention.tick();
    this.ringBuffer?.tick(this.active && this.engine.watch);
    for (const lane of this.lanes) lane.tick(TICK_MS);
    this.followGate();
    if (++this.ticks % TICKS_PER_UPKEEP > 0) return;
    if (!this.mounted) void Promise.allSettled([this.requireReachable()]);
    this.intake.closedFiles.expire(now - this.settings.completion.writerGrace);
    // A single pass prints its notices at its end instead.
    if (this.engine.watch) this.noticeLog.update(this.notices);
  }

  private followGate(): void {
    if (this.releasedUpTo !== this.gate.releasedUpTo) this.refresh();
    const open = this.releasedUpTo !== undefined;
    for (const lane of this.lanes) this.queue.clock.setSending(lane.egress.key, open && lane.hasAllowance);
    this.engine.slots.fillSoon();
  }
}

function hasAllowance(lane: Lane): boolean {
  return lane.hasAllowance;
}
