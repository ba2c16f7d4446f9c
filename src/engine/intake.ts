import { setTimeout as delay } from 'node:timers/promises';
import { isDenied, isMissing, messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { canClaim, claim, ReusedNames } from './claims.ts';
import { ClosedFileTable } from './closed-files.ts';
import type { CompletionRunner } from './completion/runner.ts';
import type { InstanceContext } from './context.ts';
import { statOf } from './disk/durable.ts';
import type { FileRecord } from './queue/record.ts';
import { publicPath, type Listed, type LiveIntake, type Sample, type ScanReport } from './source.ts';
import { looksAlike, type Version } from './version.ts';

const QUEUE_ON_FULL_DISK = 256;
const FULL_DISK_POLL_MS = 50;
const SHOW_SUPERSEDED_MS = 24 * 3600_000;

/** Keeps the queue in step with what the source finds. */
export class QueueIntake implements LiveIntake {
  readonly closedFiles: ClosedFileTable;
  lastScan: ScanReport | undefined;
  sweeping: Promise<void> | undefined;
  /** The files that the last scan found not ready, less those that have settled since. */
  notReady = 0;
  private scannedAt = 0;
  private discovered = 0;
  private readonly reusedNames: ReusedNames;
  private lost: (Sample & { readonly at: number }) | undefined;

  constructor(
    private readonly context: InstanceContext,
    private readonly completion: CompletionRunner,
  ) {
    this.closedFiles = new ClosedFileTable(context.queue.records.table('closed'));
    this.reusedNames = new ReusedNames(context.queue.records.table('reused'));
  }

  /** The versions that were superseded, until a day has passed without one. */
  get lostVersions(): Sample | undefined {
    return this.lost && performance.now() - this.lost.at < SHOW_SUPERSEDED_MS ? this.lost : undefined;
  }

  get backedUp(): boolean {
    return this.context.backedUp;
  }

  knows(path: string, version: Version): boolean {
    const { queue } = this.context;
    return queue.covers(queue.records.get(path), version);
  }

  offer(path: string, version: Version, foundAt: number): void {
    const { queue, emit } = this.context;
    const earlier = queue.records.get(path);
    if (this.completion.defers(path, earlier) || queue.covers(earlier, version)) return;
    if (earlier) this.context.interrupt(path);
    const continued = earlier && continues(earlier.version, version);
    if (earlier && !continued) this.replaced(earlier);
    const claimed = !continued && this.claims(path) && this.claim({ path, version });
    if (claimed && earlier) {
      if (earlier.state === 'confirmed') queue.finished(earlier);
      else queue.forget(earlier);
    }
    const isNew = claimed
      ? queue.offer(claimed.path, claimed.version, foundAt, undefined)
      : queue.offer(path, version, foundAt, earlier);
    if (!isNew) return;
    this.discovered++;
    if (foundAt <= this.scannedAt && this.notReady > 0) this.notReady--;
    emit({ type: 'file-ready', context: { path: publicPath(path), size: version.size } });
  }

  claims(path: string): boolean {
    const { settings, sharing } = this.context;
    const wanted = settings.ingress.claim || this.reusedNames.has(path);
    return wanted && this.mayClaim && canClaim(path) && !sharing.isShared(path);
  }

  finished(path: string): void {
    this.completion.reconsider(path);
    if (this.claims(path)) this.context.source.recheck(path);
  }

  superseded(path: string, { size }: Version): void {
    if (this.mayClaim) this.reusedNames.add(path);
    this.lost = { count: (this.lostVersions?.count ?? 0) + 1, example: path, at: performance.now() };
    this.context.emit({ type: 'file-superseded', context: { path: publicPath(path), size } });
  }

  removed({ path, version }: FileRecord): void {
    this.closedFiles.remove(version);
    if (this.mayClaim) this.reusedNames.noteRemoved(path);
  }

  async room(): Promise<void> {
    const { queue, stopping } = this.context;
    const { store, totals } = queue.records;
    while (store.shortOfRoom && totals.count('queued', 'failed', 'confirmed') >= QUEUE_ON_FULL_DISK) {
      await delay(FULL_DISK_POLL_MS, undefined, { signal: stopping });
    }
    await store.room();
  }

  async reclaim(path: string): Promise<void> {
    try {
      await this.completion.reclaim(path);
    } catch (error) {
      log.warn(`Cannot give ${path} its name back: ${messageOf(error)}`);
    }
  }

  requireMounted(): Promise<void> {
    return this.context.volumes.requireReachable(this.context.settings.ingress.path);
  }

  scanned(report: ScanReport): void {
    const { queue, emit, denials, settings } = this.context;
    const known = new Set(this.lastScan?.errors.map(({ path }) => path));
    for (const { path, error } of report.errors) {
      if (isDenied(error)) denials.report('ingress', path, messageOf(error));
      else if (!known.has(path)) log.warn(`${settings.id}: cannot scan ${path}: ${messageOf(error)}`);
      known.delete(path);
    }
    for (const path of known) denials.recovered('ingress', path);
    this.lastScan = report;
    this.notReady = report.notReady;
    this.scannedAt = Date.now();
    this.context.counters.scanned(report);

    const { discovered } = this;
    this.discovered = 0;
    const awaiting = queue.records.totals.count('queued');
    if (discovered > 0) emit({ type: 'scan-complete', context: { discovered, awaiting } });

    this.sweeping ??= this.sweep(report)
      .catch((error: unknown) => log.debug(`${settings.id}: cannot sweep: ${messageOf(error)}`))
      .finally(() => (this.sweeping = undefined));
  }

  /** The file is not as its record says. */
  outdated(record: FileRecord): void {
    const { queue, source, emit } = this.context;
    const { path } = record;
    this.context.interrupt(path);
    if (this.isGone(path)) {
      queue.forget(record);
      emit({ type: 'file-vanished', context: { path: publicPath(path) } });
    } else {
      queue.changed(record);
      source.recheck(path);
    }
  }

  /** Where a later version overwrites an earlier one, sending them all could leave an old one in place. */
  private get mayClaim(): boolean {
    const { ingress, egress, completion } = this.context.settings;
    return completion.onSuccess !== 'keep' && !ingress.records && egress.every((to) => to.onExisting !== 'overwrite');
  }

  private replaced(earlier: FileRecord): void {
    const unsent = this.context.queue.records.destinations.some((key) => !earlier.legs[key]?.done);
    if (unsent) this.superseded(earlier.path, earlier.version);
    else if (this.mayClaim) this.reusedNames.add(earlier.path);
  }

  /** If the file cannot be moved, it is queued where it is. */
  private claim({ path, version }: Listed): Listed | undefined {
    const { source, queue, settings } = this.context;
    try {
      const claimed = claim(source.root, path, queue.records.totals.nextId());
      if (!settings.ingress.claim) this.reusedNames.add(path);
      if (claimed && claimed.version.ino !== version.ino) this.superseded(path, version);
      source.removed(path)?.catch((error: unknown) => log.warn(`Cannot remove a marker: ${messageOf(error)}`));
      return claimed;
    } catch (error) {
      log[isMissing(error) ? 'debug' : 'warn'](`Cannot claim ${publicPath(path)}: ${messageOf(error)}`);
      return undefined;
    }
  }

  /** Nothing else would notice that a file at rest has been taken away. */
  private async sweep({ seen, notReady }: ScanReport): Promise<void> {
    const { queue } = this.context;
    const { totals } = queue.records;
    const atRest = totals.count('kept', 'changed', 'exhausted');
    if (atRest > 0 && atRest + totals.count('queued', 'failed', 'cleanup_failed') > seen - notReady) {
      await this.requireMounted();
      await queue.records.walk((record) => {
        const { state, cleanup, path } = record;
        const resting = state === 'kept' || state === 'changed' || (state === 'exhausted' && !cleanup);
        if (resting && this.isGone(path)) queue.forget(record);
      });
    }
    await this.completion.quarantine.prune();
  }

  /** False when in doubt: a file that is only out of reach must not be sent again on its return. */
  private isGone(path: string): boolean {
    try {
      if (statOf(`${this.context.source.root}/${path}`)?.isFile()) return false;
      this.context.volumes.requireMounted(this.context.settings.ingress.path);
      return true;
    } catch (error) {
      log.debug(`Cannot tell whether ${path} is gone: ${messageOf(error)}`);
      return false;
    }
  }
}

/** The file only grew or was touched, so the earlier version is not lost. */
function continues(before: Version, now: Version): boolean {
  return looksAlike(before, now) || (before.ino === now.ino && before.size < now.size);
}
