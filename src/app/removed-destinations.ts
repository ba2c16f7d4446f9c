import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { withDeadline } from '../common/wait.ts';
import type { InstanceSettings } from '../config/settings.ts';
import type { Egress } from '../engine/context.ts';
import { Counters } from '../engine/counters.ts';
import { Queue } from '../engine/queue/queue.ts';
import { FileTable } from '../engine/queue/file-table.ts';
import type { Store } from '../store/store.ts';
import { openEgresses, type EgressNeeds } from './egress.ts';

/** The new settings wait for this, and the old destination may have been replaced because it is dead. */
const DISCARD_MS = 5000;
const MOST_DISCARDS = 1000;
/** Discards partial uploads at the destinations that `after` no longer has. The instance must not be running. */
export async function discardPartials(
  before: InstanceSettings,
  after: InstanceSettings | undefined,
  needs: EgressNeeds & { readonly store: Store },
  stopping: AbortSignal,
): Promise<void> {
  if (isDeepStrictEqual(before.egress, after?.egress)) return;
  const opened: Egress[] = [];
  try {
    const old = await openEgresses(before.egress, needs);
    opened.push(...old);
    const current = await openEgresses(after?.egress ?? [], needs);
    opened.push(...current);
    const gone = old.filter(({ key }) => !current.some((egress) => egress.key === key));
    if (gone.length === 0) return;

    const keys = old.map(({ key }) => key);
    const queue = new Queue(
      new FileTable(needs.store, before.id, keys, stopping),
      before.completion,
      false,
      new Counters(),
    );
    for (const { key } of gone) await abandonUploads(queue, key);
    await needs.store.commit();
    const results = await withDeadline(DISCARD_MS, stopping, (signal) =>
      Promise.allSettled(gone.map((egress) => clearLitter(queue, egress, signal))),
    );
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  } catch (error) {
    log.warn(`${before.id}: partial uploads may be left at a destination that was removed: ${messageOf(error)}`);
  } finally {
    await Promise.allSettled(opened.map(({ destination }) => destination.close()));
  }
}

function abandonUploads(queue: Queue, destination: string): Promise<void> {
  return queue.records.walk((record) => {
    const checkpoint = record.legs[destination]?.checkpoint;
    if (!checkpoint) return;
    queue.abandon(destination, checkpoint);
    queue.checkpoint(record, destination, undefined);
  });
}

async function clearLitter(queue: Queue, { key, destination }: Egress, signal: AbortSignal): Promise<void> {
  const litter = queue.litter(key);
  for (const entry of litter.page({ limit: MOST_DISCARDS })) {
    signal.throwIfAborted();
    await destination.discard(entry.value.state, signal);
    litter.remove(entry.key);
  }
}
