import { crc32c } from '@node-rs/crc32';
import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { waitForTurn } from '../../common/turns.ts';
import { lstat } from '../../fs/calls.ts';
import type { Store } from '../../store/store.ts';
import { textKey } from '../../store/table.ts';
import type { Egress } from '../destination.ts';
import { openSource, type FileDependencies } from '../payload/file.ts';
import { FileChanged } from '../payload/open-file.ts';
import { holderOf } from '../queue/members.ts';
import { isLeaving, isSending, type FileRecord, type Membership } from '../queue/record.ts';
import { isEverywhere } from '../queue/transitions.ts';
import { isUnit, unitOf, type Listed, type Source, type UnitIntake, type UnitListing } from '../source.ts';
import { looksAlike, sameVersion, type Version } from '../version.ts';
import { continuedUnit, newUnit } from './identity.ts';
import { fitsArchive } from './manifest.ts';
import { isListed, type Entry, type Unit, type UnitStore } from './store.ts';

/** A unit frees nothing until all of it is in the store, so it must fit into the store's least headroom. */
const MOST_ON_FULL_DISK = 1000;

interface Dependencies extends Pick<FileDependencies, 'queue' | 'denials'> {
  readonly store: Pick<Store, 'room' | 'shortOfRoom'>;
  readonly units: UnitStore;
  readonly source: () => Pick<Source, 'root' | 'recheck'>;
  readonly egresses: readonly Egress[];
  /** The file is on its way out of the ingress. */
  readonly isBeingRemoved: (path: string) => boolean;
  readonly announce: (file: Listed, foundAt: number) => void;
  readonly stopping: AbortSignal;
}

/** The job that a unit is queued for. `carryOn` is called as its files are read, and may throw. */
export interface UnitJob {
  readonly transferId: string;
  carryOn(): void;
}

/** Queues directories as units: reads each file for the manifest, queues the members, and then the head. */
export class UnitQueue implements UnitIntake {
  /** By path. */
  private readonly working = new Map<string, Promise<unknown>>();
  private forgetting: Promise<void> | undefined;

  constructor(private readonly dependencies: Dependencies) {
    dependencies.queue.onChange((path, before, after) => isUnit(path) && this.followHead(path, before, after));
  }

  get idle(): boolean {
    return this.working.size === 0;
  }

  /** Undoes what other settings, or a job that has ended, left behind. */
  open(): Promise<void> {
    const { units, queue } = this.dependencies;
    return units.walk((unit) => {
      if (unit.endedAt !== undefined) return undefined;
      if (unitOf(unit.path, queue.rules.unitDepth) !== unit.path) return this.dissolve(unit);
      const head = queue.get(unit.path);
      if (!head) return units.put({ ...unit, endedAt: Date.now() });
      // Files that have left will not reach a new destination, so its manifest must be worked out afresh.
      const hasNewDestination = queue.rules.destinations.some((key) => !unit.queuedFor?.includes(key));
      if (hasNewDestination && isSending(head)) queue.apply(head, { type: 'changed' });
      return this.followJob(unit.path);
    });
  }

  async finishWork(): Promise<void> {
    await Promise.allSettled([...this.working.values(), this.forgetting]);
  }

  async accepts(listing: UnitListing): Promise<boolean> {
    return listing.marked !== false || (await this.continued(listing))?.wasReady === true;
  }

  offer(listing: UnitListing): Promise<void> {
    const { queue } = this.dependencies;
    // When the job has ended, the source is asked again.
    return this.inTurn(listing.path, () => (queue.get(listing.path)?.request ? undefined : this.enqueue(listing)));
  }

  assign(listing: UnitListing, job: UnitJob): Promise<void> {
    return this.inTurn(listing.path, () => this.enqueue(listing, job));
  }

  private inTurn(path: string, work: () => Promise<void> | undefined): Promise<void> {
    const turn = Promise.allSettled([this.working.get(path)])
      .then(work)
      .finally(() => this.working.get(path) === turn && this.working.delete(path));
    this.working.set(path, turn);
    return turn;
  }

  /** Throws FileChanged if the directory is no longer as it was listed. */
  private async enqueue(listing: UnitListing, job?: UnitJob): Promise<void> {
    const { queue, units, store, stopping, egresses } = this.dependencies;
    const { path } = listing;
    const carryOn = (): void => {
      stopping.throwIfAborted();
      job?.carryOn();
    };
    const earlierHead = queue.get(path);
    if (store.shortOfRoom && listing.count - (earlierHead?.members?.count ?? 0) > MOST_ON_FULL_DISK) {
      throw new Error(`The disk of the state directory has no room for a list of ${listing.count} files`);
    }
    if (earlierHead) queue.apply(earlierHead, { type: 'changed' });
    const known = (await this.continued(listing)) ?? (await this.begin(listing));
    const unit = units.put({ ...known, requested: job !== undefined, endedAt: undefined });
    await this.readFiles(unit, listing, carryOn);

    const archivedAt = egresses.filter((egress) => goesAsArchive(unit, listing, egress)).map(({ key }) => key);
    const requested = job ? true : undefined;
    const member: Membership = { unit: path, archivedAt: archivedAt.length > 0 ? archivedAt : undefined, requested };
    const totals = await this.queueMembers(unit, member, listing.foundAt, carryOn);
    // A job acts on the head at once, and finds the members and entries as they are committed.
    if (job) await units.committed();

    carryOn();
    const head = queue.get(path);
    if (!head?.members || (head.request && !job)) return;
    units.update(unit, ({ wasReady }) => ({
      ...totals,
      queuedFor: queue.rules.destinations,
      wasReady: wasReady === true || !job,
      endedAt: undefined,
    }));
    const version = { ino: 0, size: 0, mtimeMs: listing.lastWrittenMs, ctimeMs: listing.changedMs };
    const members = { ...head.members, archivedAt: member.archivedAt };
    const file = { ...queue.newVersion({ path, version }, listing.foundAt), members };
    queue.enter(
      head,
      job ? { type: 'assigned', file, job: job.transferId, crc: totals.edition } : { type: 'offered', file },
    );
  }

  private continued(listing: UnitListing): Promise<Unit | undefined> {
    return continuedUnit(this.dependencies.queue, this.dependencies.units, listing);
  }

  private async begin(listing: UnitListing): Promise<Unit> {
    const { queue, units } = this.dependencies;
    const earlier = units.get(listing.path);
    if (earlier) await this.dissolve(earlier);
    return newUnit(listing, queue.totals.nextId(), earlier);
  }

  /** Forgets a unit's files. Those that are still on the disk are found again by a scan. */
  private async dissolve(unit: Unit): Promise<void> {
    const { queue, units } = this.dependencies;
    const entries = units.entries(unit);
    units.update(unit, () => ({ dissolved: true }));
    await entries.walk(({ path }, key) => {
      const record = queue.get(unit.path + path);
      if (record?.member && !isLeaving(record)) queue.apply(record, { type: 'vanished' });
      entries.remove(key);
    });
    units.update(unit, () => ({ endedAt: Date.now() }));
  }

  private async readFiles(unit: Unit, listing: UnitListing, carryOn: () => void): Promise<void> {
    const { queue, units, store, denials, source } = this.dependencies;
    const entries = units.entries(unit);
    for await (const { path: fullPath, version } of listing.files()) {
      const path = fullPath.slice(unit.path.length);
      const known = entries.get(textKey(path));
      if (known && sameVersion(known.version, version)) continue;
      await (waitForTurn() ?? store.room());
      const file = await openSource({ source: source(), denials }, fullPath, version);
      try {
        carryOn();
        file.onRead = carryOn;
        const sha256 = (await file.digest('sha256')).toString('base64');
        const crc = await file.crc32c();
        file.assertUnchanged();
        const { placed, missingAt } = entries.get(textKey(path)) ?? {};
        // A file that was only touched stays listed, even if it is removed before it is queued again.
        const id = known?.sha256 === sha256 ? known.id : queue.totals.nextId();
        entries.put(textKey(path), { path, id, version, mode: file.mode, crc, sha256, placed, missingAt });
      } finally {
        file.close();
      }
    }
  }

  /** Drops the entries that no destination will have, and sums up the rest. */
  private async queueMembers(
    unit: Unit,
    member: Membership,
    foundAt: number,
    carryOn: () => void,
  ): Promise<Pick<Unit, 'files' | 'bytes' | 'edition'>> {
    const { queue, units } = this.dependencies;
    const entries = units.entries(unit);
    const totals = { files: 0, bytes: 0, edition: 0 };
    await entries.walk(async (entry, key) => {
      carryOn();
      const missingAt = await this.join(unit, entry, member, foundAt);
      if (missingAt.length === queue.rules.destinations.length) {
        entries.remove(key);
        return;
      }
      if (missingAt.join() !== (entry.missingAt ?? []).join()) entries.put(key, { ...entry, missingAt });
      totals.files++;
      totals.bytes += entry.version.size;
      totals.edition = crc32c(`${entry.path}\0${entry.version.mtimeMs}\0${entry.sha256}`, totals.edition);
    });
    return totals;
  }

  /** Queues an entry's file. Returns the keys of the destinations that will never have it, because it is gone. */
  private async join(unit: Unit, entry: Entry, member: Membership, foundAt: number): Promise<string[]> {
    const { queue, source, isBeingRemoved, announce } = this.dependencies;
    const path = unit.path + entry.path;
    const found: Version | undefined = await lstat(`${source().root}/${path}`);
    const record = queue.get(path);
    // What was sent before the entry was read may be other bytes, or lie in another folder.
    const predatesEntry = record !== undefined && record.id < entry.id;
    const delivered = record !== undefined && !predatesEntry && isEverywhere(record, queue.rules);
    if (!found) {
      if (delivered) return [];
      if (record) queue.apply(record, { type: 'vanished' });
      return queue.rules.destinations.filter((key) => !isListed(unit, entry, key));
    }
    if (!sameVersion(found, entry.version) || record?.request) throw new FileChanged();
    if (delivered && record.member && !holderOf(record) && queue.covers(record, found)) return [];
    if (isBeingRemoved(path)) throw new FileChanged();
    // Another unit's deliveries are forgotten, or a file that looks grown would replace that unit's object.
    if (predatesEntry) queue.apply(record, { type: record.member && record.id < unit.id ? 'vanished' : 'changed' });
    const file = { path, version: entry.version };
    queue.enter(queue.get(path), { type: 'joined', file: queue.newVersion(file, foundAt), member });
    if (!record || !looksAlike(record.version, found)) announce(file, foundAt);
    return [];
  }

  private followHead(path: string, before: FileRecord | undefined, after: FileRecord | undefined): void {
    const { units, source } = this.dependencies;
    const unit = after ? undefined : units.get(path);
    if (unit) {
      units.put({ ...unit, endedAt: Date.now() });
      this.forgetting ??= this.forgetOld().finally(() => (this.forgetting = undefined));
    } else if (before?.request && !after?.request) {
      this.inTurn(path, () => this.followJob(path)).catch((error: unknown) => warn(path, error));
    } else if (after?.state === 'changed' && before?.state !== 'changed' && !this.working.has(path)) {
      source().recheck(path);
    }
  }

  /** Once no job wants a unit, its members go back to the backlog, or to rest if the unit is not ready. */
  private async followJob(path: string): Promise<void> {
    const { queue, units } = this.dependencies;
    const [unit, head] = [units.get(path), queue.get(path)];
    if (head?.request) return;
    if (head && !head.members?.count) queue.apply(head, { type: 'vanished' });
    if (!unit?.requested) return;
    const ready = head?.state !== 'changed';
    await units.entries(unit).walk((entry) => {
      const record = queue.get(path + entry.path);
      if (record) queue.apply(record, { type: 'unitJobEnded', ready });
    });
    units.update(unit, () => ({ requested: false }));
  }

  private async forgetOld(): Promise<void> {
    const { units, stopping } = this.dependencies;
    try {
      while (!stopping.aborted && (await units.forgetOldest()));
    } catch (error) {
      warn('old units', error);
    }
  }
}

/** Only a unit's first delivery can be one archive. Late files land beside it. */
function goesAsArchive({ folders, landed }: Unit, listing: UnitListing, { key, settings }: Egress): boolean {
  return !folders[key] && !landed[key] && fitsArchive(listing, settings);
}

function warn(what: string, error: unknown): void {
  log.warn(`Cannot tidy the records of ${what}: ${messageOf(error)}`);
}
