import { dirname, join } from 'node:path';
import pLimit from 'p-limit';
import { isDenied, messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { osPath } from '../../fs/byte-names.ts';
import { backoff } from '../../common/backoff.ts';
import type { InstanceContext } from '../context.ts';
import { requireAnswering } from '../disk/answering.ts';
import { unlink } from '../disk/calls.ts';
import type { FileRecord, Hold } from '../queue/record.ts';
import { publicPath } from '../source.ts';
import { graceLeft } from './hold.ts';
import { pruneEmptyParents } from './prune.ts';
import { Quarantine } from './quarantine.ts';
import { move, withTarget } from './move.ts';
import { Retention } from './retention.ts';
import { each, removeIfUnchanged, type Removal } from './remove.ts';

const DEFAULT_ATTEMPTS = 10;
const HOLD_MS = { least: 250, most: 3600_000 };
const LARGE_BYTES = 2 ** 20;

/** Deletes or archives the sources that are confirmed, and quarantines those that were given up. */
export class Completion {
  readonly quarantine: Quarantine;
  readonly retention: Retention;
  /** Freeing a large file takes long. Many at once would fill the thread pool, and transfers would wait to read. */
  private readonly fewAtATime = pLimit(2);

  constructor(private readonly context: InstanceContext) {
    this.quarantine = new Quarantine(context);
    this.retention = new Retention(context);
  }

  /** FileTable what became of each. Never rejects. */
  async run(removals: readonly Removal[]): Promise<void> {
    const { context } = this;
    const wanted = removals.filter((removal) => this.prepare(removal));
    await each(wanted, ({ record }) => this.requireReachable(record));
    await removeIfUnchanged(context, wanted, (removal, path) => this.dispose(removal, path));
    await each(wanted.filter(isGone), ({ record }) => context.source.removed(record.path));
    for (const removal of wanted) this.record(removal);
  }

  /** Tells whether the settings, which may have changed since the record was made, still call for the removal. */
  private prepare(removal: Removal): boolean {
    const { queue, settings } = this.context;
    const { record } = removal;
    const { onSuccess, onExhausted } = settings.completion;
    if (record.exhaustion ? onExhausted !== 'quarantine' : onSuccess === 'keep') {
      if (record.exhaustion) queue.exhaust(record, record.exhaustion);
      else queue.retry(record);
      return false;
    }
    return true;
  }

  /** Asked before a source is touched. */
  private requireReachable(record: FileRecord): Promise<void> | undefined {
    const { source, settings, volumes } = this.context;
    const directory = this.targetDirectory(record);
    const reachTarget = (): Promise<void> | undefined =>
      directory === undefined ? undefined : volumes.requireReachable(directory);
    return source.local ? reachTarget() : requireAnswering(settings.ingress.path).then(reachTarget);
  }

  /** Undefined for a delete. Throws if the directory is not set. */
  private targetDirectory({ exhaustion }: FileRecord): string | undefined {
    const { settings } = this.context;
    if (!exhaustion && settings.completion.onSuccess === 'delete') return undefined;
    const key = exhaustion ? 'failedDir' : 'archiveDir';
    const directory = settings.completion[key];
    if (directory === undefined) throw new Error(`completion.${key} is not set`);
    return directory;
  }

  private dispose(removal: Removal, from: string): Promise<void> {
    const directory = this.targetDirectory(removal.record);
    if (directory !== undefined) return this.moveInto(directory, removal, from);
    return removal.record.version.size > LARGE_BYTES ? this.fewAtATime(unlink, osPath(from)) : unlink(osPath(from));
  }

  private async moveInto(directory: string, removal: Removal, from: string): Promise<void> {
    const { record } = removal;
    const { settings, volumes } = this.context;
    const { completion } = settings;
    await volumes.requireReachable(directory);
    const place = (to: string): Promise<void> => move(from, to, completion, () => volumes.requireMounted(directory));
    removal.movedTo = await (record.exhaustion
      ? this.quarantine.moveIn(from, directory, record, record.exhaustion)
      : withTarget(join(directory, publicPath(record.path)), completion, place));
  }

  private record(removal: Removal): void {
    const record = this.context.queue.current(removal.record);
    if (!record) return;
    if (isGone(removal)) this.gone(record, removal.movedTo);
    else if (removal.state === 'changed') this.context.outdated(record);
    else if (removal.state === 'held' && removal.hold) this.hold(record, removal.hold);
    else this.failed(record, removal.error);
  }

  private gone(record: FileRecord, movedTo: string | undefined): void {
    const { queue, source, settings, emit } = this.context;
    const { exhaustion } = record;
    const path = publicPath(record.path);
    if (settings.completion.pruneEmptyDirs) pruneEmptyParents(source.root, join(source.root, record.path));
    this.context.removed(record);
    if (exhaustion) {
      queue.forget(record);
      if (movedTo) this.quarantine.add(record, exhaustion, movedTo);
      return;
    }
    queue.finished(record);
    if (settings.completion.onSuccess === 'delete') return emit({ type: 'file-deleted', context: { path } });
    if (movedTo) this.retention.add(movedTo, record.version);
    emit({ type: 'file-archived', context: movedTo ? { path, archivePath: movedTo } : { path } });
  }

  /** Each look costs a write, so the waits double. A close or a low disk ends one early. */
  private hold(record: FileRecord, cause: Hold): void {
    const { queue, settings } = this.context;
    const doubled = Math.min(HOLD_MS.most, 2 * (record.cleanup?.cause === cause ? (record.cleanup.heldMs ?? 0) : 0));
    const wait = cause === 'unseenWriter' ? graceLeft(record.version, settings.completion.writerGrace) : doubled;
    queue.hold(record, cause, Math.max(HOLD_MS.least, wait));
  }

  /** Past its last attempt the file shows as cleanup_failed, and is still tried now and then in case the cause goes. */
  private failed(record: FileRecord, error: unknown): void {
    const { queue, settings, emit } = this.context;
    const { state } = record;
    const path = publicPath(record.path);
    const message = messageOf(error);
    const attempts = (record.cleanup?.attempts ?? 0) + 1;
    const givenUp = attempts >= (settings.retry.maxAttempts ?? DEFAULT_ATTEMPTS);
    const dueAt = queue.records.totals.dueIn(givenUp ? settings.retry.maxDelayMs : backoff(settings.retry, attempts));
    queue.postponeCleanup(record, { attempts, dueAt, lastError: message, cause: 'error' }, givenUp);

    if (isDenied(error)) this.reportDenial(record, error);
    log.debug(`Cannot move or remove ${path}: ${message}`);
    if (givenUp && state === 'confirmed') {
      const action = settings.completion.onSuccess === 'delete' ? 'delete' : 'archive';
      emit({ type: 'file-cleanup-failed', context: { path, action, attempts }, message });
    }
  }

  private reportDenial(record: FileRecord, error: unknown): void {
    const { denials, settings, source } = this.context;
    const role = record.exhaustion ? 'failed' : 'archive';
    const target = settings.completion[`${role}Dir`];
    const message = messageOf(error);
    if (target !== undefined && message.includes(target)) denials.report(role, target, message);
    else denials.report('ingress', dirname(join(source.root, record.path)), message);
  }
}

function isGone({ state }: Removal): boolean {
  return state === 'taken' || state === 'absent';
}
