/** Decisions that fall between a write and its commit. */
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { jobsOf } from '../../src/app/features/jobs.ts';
import { Counters } from '../../src/engine/counters.ts';
import type { Egress } from '../../src/engine/destination.ts';
import { destinationKey } from '../../src/engine/queue/destination-key.ts';
import { Queue } from '../../src/engine/queue/queue.ts';
import type { Rules } from '../../src/engine/queue/transitions.ts';
import { AbandonedUploads } from '../../src/engine/transfer/abandoned-uploads.ts';
import { Store } from '../../src/store/store.ts';
import { jobRig, SHUT } from '../support/jobs.ts';
import { listTree, scratch, writeTree } from '../support/scratch.ts';
import { readiness } from '../support/units.ts';

test('a file that is delivered just after a discard under its name has failed is not discarded later', async () => {
  const store = await Store.open(scratch());
  onTestFinished(() => store.close());
  const { signal: stopping } = new AbortController();
  const key = destinationKey('sftp', 'sftp://server/', '');
  const rules = { destinations: [key] } as unknown as Rules;
  const queue = new Queue({ store, instance: 'a', rules, counters: new Counters().files, stopping });
  for (const name of ['a', 'b']) queue.abandon(key, { name, acknowledged: 1, state: name });
  await store.commit();

  const discard = vi.fn().mockRejectedValueOnce(new Error('no route'));
  const destination = { address: '', discard, isUnderFinalName: () => true, locate: (name: string) => name };
  const retry = () => ({ baseDelayMs: 1, maxDelayMs: 1 });
  const uploads = new AbandonedUploads(queue, { key, destination } as unknown as Egress, retry, stopping);
  await uploads.discardAll();
  uploads.forgetUnder('a');
  await store.commit();
  await uploads.discardAll();
  expect(discard.mock.calls.map(([state]) => state)).toEqual(['a', 'b']);
});

const ENDED = /VALIDATED|FAILED/;

test('a job sends a waiting unit as an archive although one of its files has been removed', async () => {
  const site = jobRig({ schedule: SHUT, ingress: { readiness: readiness({ completeWhen: 'done' }) } });
  Object.assign(site.instance.egress[0]!, { bundle: { format: 'tar' } });
  writeTree(site.inbox, { 'run/a': 'a', 'run/b': 'b', 'run/done': '' });
  await site.start();
  await expect.poll(() => site.running().queue.get('run/')?.state).toBe('queued');
  rmSync(join(site.inbox, 'run/a'));

  const id = await site.submit('run', { ignoreWindow: true });
  await expect.poll(() => site.statesOf(id).at(-1)).toMatch(ENDED);
  expect(await site.job(id)).toMatchObject({ state: 'VALIDATED' });
  expect(listTree(site.outbox)).toEqual(['run.tar']);
});

test('a job for a unit that may not be queued starts although a tick comes as it is assigned', async () => {
  const site = jobRig({ ingress: { readiness: { strategy: 'request', depth: 1 } } });
  writeTree(site.inbox, { 'run/a': 'a' });
  await site.start();
  const jobs = await jobsOf(site.component());
  site.running().queue.onChange((_, before, after) => {
    if (after?.request?.job && !before?.request?.job) setImmediate(() => jobs.tick(0));
  });

  const id = await site.submit('run', { queueable: false });
  await expect.poll(() => site.statesOf(id).at(-1)).toMatch(ENDED);
  expect(await site.job(id)).toMatchObject({ state: 'VALIDATED' });
});
