import { FORMAT, FORMAT_KEY } from '../../store/database.ts';
import { instanceTable } from '../../store/keys.ts';
import type { Store } from '../../store/store.ts';
import { Table, textKey } from '../../store/table.ts';
import { isShort, type Extras, type StoredRecord } from './codec.ts';
import type { Exhaustion } from './leg.ts';
import type { TotalsData } from './totals.ts';

/**
 * Brings a store of format 1 up to date. Each step can be repeated and the format is stamped last, so a kill does no
 * harm. Only the rows that must change are written, so it needs next to no free space.
 */
export async function migrate(store: Store): Promise<void> {
  if (store.get(FORMAT_KEY) === FORMAT) return;
  for (const instance of instancesIn(store)) await giveUpEachLeg(store, instance);
  // Only format 1 has this table.
  const unused = new Table(store, 'unguarded');
  await unused.walk((_, key) => unused.remove(key));
  store.set(FORMAT_KEY, FORMAT);
}

function* instancesIn(store: Store): Generator<string> {
  const rows = new Table(store, 'instance');
  for (let [row] = rows.page({ limit: 1 }); row;) {
    const instance = row.key.slice(0, row.key.indexOf('/'));
    yield instance;
    // No table's name starts with a character after "~".
    [row] = rows.page({ after: `${instance}/~`, limit: 1 });
  }
}

/** Format 1 gave up a whole file. Format 2 gives up a destination. */
function giveUpEachLeg(store: Store, instance: string): Promise<void> {
  const files = instanceTable<StoredRecord>(store, instance, 'files');
  const destinations = instanceTable<TotalsData>(store, instance, 'totals').get('totals')?.indexedFor?.split(',') ?? [];
  return instanceTable<string>(store, instance, 'index', 'attention', 'exhausted').walk((path) => {
    const row = files.get(textKey(path));
    if (!row) return;
    const [id, ino, size, mtimeMs, ctimeMs, queuedAt, , legs, extras] = row;
    const { exhaustion, ...rest } = extras as Extras & { exhaustion?: Exhaustion };
    if (!exhaustion) return;
    const givenUp = { ...legs };
    for (const destination of destinations) {
      const leg = legs[destination];
      if (!isShort(leg) && !leg?.done) givenUp[destination] = { delivery: leg?.delivery, exhaustion };
    }
    const state = rest.cleanup ? 'quarantining' : 'exhausted';
    files.put(textKey(path), [id, ino, size, mtimeMs, ctimeMs, queuedAt, state, givenUp, rest]);
  });
}
