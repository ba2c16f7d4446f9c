import { backoff } from '../../common/backoff.ts';
import type { Egress, InstanceContext } from '../context.ts';
import type { Fault } from '../destination.ts';
import { namesOf, type DestinationNames } from '../events.ts';
import type { FileRecord } from '../queue/record.ts';
import { publicPath } from '../source.ts';
import type { Attempt } from './attempt.ts';
import type { Link } from './circuit-breaker.ts';

/** Charges a failed attempt to its file: sends it to back-off, or gives it up if its budget is spent. */
export function charge(
  context: InstanceContext,
  { key, settings }: Egress,
  record: FileRecord,
  { attempt, fault, link, probe }: { attempt: Attempt; fault: Fault; link: Link; probe: boolean },
): void {
  const { queue, emit } = context;
  const { retry } = context.settings;
  const { totals } = queue.records;
  const { path } = record;
  const attempts = attempt.number;
  const names = namesOf(settings);
  const lastError = `${settings.name}: ${fault.message}`;
  const now = totals.sendingTime();
  const { gained, wasted, restarts } = attempt.headway;
  const since = (gained ? undefined : record.legs[key]?.failure?.since) ?? now;
  const budgetLeft = retry.giveUpAfterMs - (now - since);

  if (fault.kind === 'permanent' || attempts >= (retry.maxAttempts ?? Infinity) || budgetLeft <= 0) {
    const bytesDone = attempt.saved?.acknowledged ?? 0;
    const inOutage = fault.kind === 'outage' && link.announced;
    queue.exhaust(record, {
      attempts,
      lastError,
      destination: settings.label,
      lastTry: Date.now(),
      bytesDone,
      inOutage,
    });
    context.interrupt(path);
    attempt.counters.fail(attempt, fault, 'exhausted');
    emit({
      type: 'retries-exhausted',
      context: { path: publicPath(path), ...names, attempts },
      message: fault.message,
    });
    return;
  }

  // The link paces the files that it holds up, and once it is back they should not wait any longer.
  const heldUp = fault.kind === 'outage' && link.outage !== undefined;
  const setbacks = gained ? 0 : attempt.failedSetbacks + 1;
  // A try that wastes its parts is too costly to make at the pace of probes.
  const failures = heldUp ? restarts : Math.max(1, setbacks);
  const wait = heldUp && !wasted ? 0 : Math.min(budgetLeft, backoff(retry, failures));
  const suspect = !probe && !gained;
  queue.failed(record, key, { attempts, setbacks, restarts, since, dueAt: totals.dueIn(wait), lastError, suspect });
  announceRetry(context, names, attempt, fault, Math.max(wait, link.probeIn()));
}

export function announceRetry(
  { emit }: InstanceContext,
  names: DestinationNames,
  attempt: Attempt,
  fault: Fault,
  waitMs: number,
): void {
  attempt.counters.fail(attempt, fault, 'retry');
  const nextAttemptAt = new Date(Date.now() + waitMs).toISOString();
  emit({
    type: 'replication-failed',
    context: {
      path: publicPath(attempt.record.path),
      ...names,
      attempt: attempt.number,
      willRetry: true,
      nextAttemptAt,
    },
    message: fault.message,
  });
}
