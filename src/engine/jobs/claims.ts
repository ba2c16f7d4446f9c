import { textKey, type Table } from '../../store/table.ts';
import { statOf } from '../disk/durable.ts';
import type { Instance } from '../instance.ts';
import { isSending, mapLegs, revise, type FileRecord } from '../queue/record.ts';
import type { FileTable } from '../queue/file-table.ts';
import type { Listed } from '../source.ts';
import { sameVersion } from '../version.ts';
import type { Demand } from './store.ts';
import type { Snapshot } from './snapshot.ts';

/** Borrows files from an instance's queue for its jobs, and gives them back. */
export class Claims {
  private readonly records: FileTable;

  constructor(
    private readonly instance: Instance,
    private readonly demands: Table<Demand>,
  ) {
    this.records = instance.queue.records;
  }

  /** Keeps the file from being sent or removed while a job waits for it. */
  stake({ path, version }: Listed): void {
    const record = this.records.get(path);
    if (record?.claim) return;
    const id = record?.id ?? this.records.totals.nextId();
    const staked = record ?? { path, id, version, queuedAt: Date.now(), state: 'changed', legs: {} };
    this.records.replace(record, revise(staked, { claim: { ready: this.isReady(record) } }));
  }

  /** Queues the snapshot for this job. A transfer of that very version carries on. */
  assign(job: string, { path, version, crc }: Snapshot): void {
    const earlier = this.records.get(path);
    const same = earlier !== undefined && sameVersion(earlier.version, version);
    if (!same || !isSending(earlier)) {
      this.instance.interrupt(path);
      this.instance.queue.offer(path, version, Date.now(), earlier);
    }
    const record = this.records.get(path);
    const claim = { ready: same && this.isReady(earlier), job, crc };
    if (!record) return;
    const legs = mapLegs(record, (leg) => (leg.done && leg.delivery?.unproven ? { delivery: leg.delivery } : leg));
    this.records.replace(record, revise(record, { legs, claim, audit: true }));
  }

  /** Call when a job has ended: `job` is that one. Once none is left, the file is the instance's again. */
  settle(path: string, job?: string): void {
    const wanted = (this.demands.get(textKey(path))?.jobs ?? 0) > 0;
    if (!wanted) this.demands.remove(textKey(path));
    const record = this.records.get(path);
    if (!record?.claim || (wanted && record.claim.job !== job)) return;

    const { ready } = record.claim;
    const claim = wanted ? { ready } : undefined;
    if (ready || record.state === 'kept' || this.isRemovable(record)) {
      this.records.replace(record, revise(record, { claim }));
    } else {
      // Its deliveries are remembered, so that a log which grows takes the place of its earlier self.
      this.instance.interrupt(path);
      this.instance.queue.abandonUploads(record);
      const legs = mapLegs(record, ({ delivery }) => ({ delivery }));
      const rested = {
        state: 'changed',
        legs,
        claim,
        cleanup: undefined,
        exhaustion: undefined,
        audit: undefined,
      } as const;
      this.records.replace(record, revise(record, rested));
    }
    if (!wanted) this.instance.source.recheck(path);
  }

  /** Lifts the claims of jobs that ended while the instance was not running. */
  settleAll(): Promise<void> {
    return this.demands.walk(({ path, jobs }) => jobs === 0 && this.settle(path), this.instance.stopping);
  }

  private get onRequest(): boolean {
    return this.instance.settings.ingress.readiness.strategy === 'request';
  }

  private isReady(record: FileRecord | undefined): boolean {
    if (!record || this.onRequest) return false;
    return record.claim?.ready ?? (record.state !== 'changed' && record.state !== 'kept');
  }

  /** Only where nothing else could call it ready does a job's delivery lead to the removal of a source. */
  private isRemovable({ state, path, version }: FileRecord): boolean {
    if (!this.onRequest || (state !== 'confirmed' && state !== 'cleanup_failed')) return false;
    try {
      return sameVersion(statOf(`${this.instance.source.root}/${path}`) ?? version, version);
    } catch {
      // Completion looks again, and reports what keeps it from the file.
      return true;
    }
  }
}
