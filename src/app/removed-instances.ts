import { isDeepStrictEqual } from 'node:util';
import { isPlausible } from '../common/clock.ts';
import type { Store } from '../store/store.ts';
import { Table } from '../store/table.ts';

/** An instance that was removed by mistake, and is put back within this time, does not send kept files again. */
const FORGET_AFTER_MS = 7 * 24 * 3600_000;

/** Removes the rows of each instance that has not been among the `configured` for a week. */
export async function pruneRemovedInstances(
  store: Store,
  configured: readonly string[],
  stopping: AbortSignal,
): Promise<void> {
  const now = Date.now();
  if (!isPlausible(now)) return;
  const missingSince = new Table<{ readonly since?: number }>(store, 'absences');
  for (const id of configured) if (!isDeepStrictEqual(missingSince.get(id), {})) missingSince.put(id, {});
  const expired: string[] = [];
  await missingSince.walk(({ since }, id) => {
    if (configured.includes(id)) return;
    if (since === undefined) missingSince.put(id, { since: now });
    else if (now - since >= FORGET_AFTER_MS) expired.push(id);
  });
  for (const id of expired) {
    // Stop only between instances: a partly removed one would have counters that disagree with its rows.
    if (stopping.aborted) return;
    const rows = new Table(store, 'instance', id);
    await rows.walk((_, key) => rows.remove(key));
    missingSince.remove(id);
  }
}
