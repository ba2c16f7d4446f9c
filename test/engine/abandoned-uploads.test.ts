import { expect, it, onTestFinished } from 'vitest';
import { Counters } from '../../src/engine/counters.ts';
import type { Egress } from '../../src/engine/destination.ts';
import { destinationKey } from '../../src/engine/queue/destination-key.ts';
import { Queue } from '../../src/engine/queue/queue.ts';
import type { Rules } from '../../src/engine/queue/transitions.ts';
import { AbandonedUploads } from '../../src/engine/transfer/abandoned-uploads.ts';
import { Store } from '../../src/store/store.ts';
import { scratch } from '../support/scratch.ts';

it('lists an upload once when two prefixes of one server both fail to discard it', async () => {
  const store = await Store.open(scratch());
  onTestFinished(() => store.close());
  const { signal: stopping } = new AbortController();
  const keys = ['one/', 'two/'].map((prefix) => destinationKey('s3', 's3://bucket', prefix));
  const rules = { destinations: keys } as unknown as Rules;
  const queue = new Queue({ store, instance: 'a', rules, counters: new Counters().files, stopping });
  queue.abandon(keys[0]!, { name: 'one/a', acknowledged: 1, state: 'upload' });
  await store.commit();

  const destination = { discard: () => Promise.reject(new Error('no route')), locate: (name: string) => name };
  const retry = () => ({ baseDelayMs: 1, maxDelayMs: 1 });
  const lanes = keys.map(
    (key) => new AbandonedUploads(queue, { key, destination } as unknown as Egress, retry, stopping),
  );
  await Promise.all(lanes.map((uploads) => uploads.discardAll()));
  await store.commit();
  expect(queue.abandonedUploads(keys[0]!).page({ limit: 9 })).toHaveLength(1);
});
