/** Bundles and compression in the running engine. The formats have tests of their own. */
import { appendFileSync, mkdirSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { singlePass } from '../../../src/app/once.ts';
import { Fault } from '../../../src/engine/destination.ts';
import { jobRig } from '../../support/jobs.ts';
import { run } from '../../support/processes.ts';
import { noise, rig, verbsOf } from '../../support/rig.ts';
import type { Behaviour } from '../../support/s3/bucket.ts';
import { startS3 } from '../../support/s3/server.ts';
import { listTree, readTree, scratch } from '../../support/scratch.ts';
import { untar } from '../../support/unpack.ts';

const MiB = 2 ** 20;
const TAR = { format: 'tar', every: '300ms' };
const LINES = { format: 'lines', every: '300ms' };

type Rig = ReturnType<typeof rig>;

const table = (row: number) => `n\n${row}\n`;
const tables = (count: number, from = 0) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`${from + index}.csv`, table(from + index)]));
const awaiting = (site: Rig, count: number) => expect.poll(() => site.status().awaiting.count).toBe(count);

function toDirectory(keys: object, rest: object = {}) {
  return rig((root) => ({ egress: [{ type: 'local', path: join(root, 'out'), ...keys }], ...rest }));
}

async function toBucket(keys: object, behaviour: Behaviour = {}, rest: object = {}) {
  const s3 = await startS3(behaviour);
  onTestFinished(s3.stop);
  const site = rig({ egress: [{ type: 's3', bucket: s3.bucket, endpointUrl: s3.url, ...keys }], ...rest });
  /** Of every object, without headers. */
  const rows = () =>
    [...s3.objects.values()].flatMap(({ body }) => gunzipSync(body).toString().trim().split('\n').slice(1)).sort();
  return { s3, site, rows };
}

/** Unpacks every archive with stock tar, oldest first. */
async function extract(directory: string) {
  const into = scratch();
  for (const name of listTree(directory).sort()) await run('tar', ['-xf', join(directory, name), '-C', into]);
  return readTree(into);
}

describe('a bundle closes', () => {
  test('when its oldest file has waited, and each event names it', async () => {
    const site = await toDirectory({ bundle: TAR, compression: 'gzip' }).start();
    const files = { 'a.csv': 'a', 'deep/er/b.log': 'b', empty: '' };
    site.drop(files);
    await site.drained();

    const [name, ...others] = listTree(site.outbox);
    expect([name, others]).toEqual([expect.stringMatching(/^\d{8}T\d{9}Z-[0-9a-f]{16}\.tar\.gz$/), []]);
    expect(await extract(site.outbox)).toEqual(files);
    const location = join(site.outbox, name!);
    expect(site.eventsOf('bundle-completed')).toMatchObject([{ context: { files: 3, size: 2, location } }]);
    expect(site.eventsOf('replication-completed').map(({ context }) => context.location)).toEqual(
      Array(3).fill(location),
    );
    expect(site.running().counters.at('local').success.filesReplicated).toBe(3);
  });

  test('at maxBytes, and the rest on trigger', async () => {
    const site = await toDirectory({ bundle: { format: 'tar', every: '1h', maxBytes: 250e3 } }).start();
    site.drop(Object.fromEntries([1, 2, 3, 4, 5].map((seed) => [`${seed}.bin`, noise(100e3, seed)])));
    await site.replicated(4);
    await awaiting(site, 1);
    expect(listTree(site.outbox)).toHaveLength(2);

    await verbsOf(site)('trigger', { instance: 'a' });
    await site.drained();
    expect(Object.keys(await extract(site.outbox))).toHaveLength(5);
  });
});

test('a large file, and a file that is requested, wait for no bundle', async () => {
  const site = jobRig({ ingress: { readiness: { strategy: 'rename' } } });
  Object.assign(site.instance.egress[0]!, { bundle: { format: 'tar', every: '1h' } });
  await site.start();
  site.drop({ large: noise(2 * MiB), asked: 'asked', waiting: 'waiting' });
  await site.replicated(1);
  await awaiting(site, 2);

  await site.reaches(await site.submit('asked'), 'VALIDATED');
  expect(listTree(site.outbox)).toEqual(['asked', 'large']);
  await site.ask('trigger', { instance: 'a' });
  await site.replicated(3);
  expect(site.eventsOf('bundle-completed')).toMatchObject([{ context: { files: 1 } }]);
});

test('one egress gets bundles while another gets files, and a source waits for both', async () => {
  const site = rig((root) => ({
    egress: [
      { type: 'local', path: join(root, 'out'), bundle: { format: 'tar', every: '1h' } },
      { type: 'local', path: join(root, 'plain') },
    ],
  }));
  await site.start();
  site.drop(tables(3));
  await expect.poll(() => site.eventsOf('replication-completed')).toHaveLength(3);
  expect([readTree(join(site.root, 'plain')), readTree(site.inbox)]).toEqual([tables(3), tables(3)]);

  await verbsOf(site)('trigger', { instance: 'a' });
  await site.drained();
  expect(await extract(site.outbox)).toEqual(tables(3));
});

test('files of two dates go in two bundles', async () => {
  const site = toDirectory({ bundle: TAR, prefix: '{yyyy}/' });
  site.drop(tables(3));
  utimesSync(join(site.inbox, '0.csv'), new Date('2025-06-01'), new Date('2025-06-01'));
  await (await site.start()).drained();

  expect(await extract(join(site.outbox, '2025'))).toEqual(tables(1));
  expect(await extract(join(site.outbox, String(new Date().getFullYear())))).toEqual(tables(2, 1));
});

test('all versions of one name survive extraction, also across a restart', async () => {
  const site = await toDirectory({ bundle: TAR }).start();
  for (const version of ['first', 'second', 'third']) {
    site.drop({ 'a.txt': version });
    await site.drained();
    if (version === 'second') await site.restart();
  }
  expect(Object.values(await extract(site.outbox)).sort()).toEqual(['first', 'second', 'third']);
});

test('versions of one name that wait together survive extraction', async () => {
  const site = await toDirectory({ bundle: { format: 'tar', every: '1h' } }, { ingress: { claim: true } }).start();
  for (const [index, version] of ['first', 'second'].entries()) {
    site.drop({ 'a.txt': version });
    await awaiting(site, index + 1);
  }
  await verbsOf(site)('trigger', { instance: 'a' });
  await site.drained();
  expect(Object.values(await extract(site.outbox)).sort()).toEqual(['first', 'second']);
});

test('a member that changes or vanishes while it waits costs the others nothing', async () => {
  const site = await toDirectory({ bundle: { format: 'tar', every: '1h' } }).start();
  site.drop(tables(4));
  await awaiting(site, 4);
  rmSync(join(site.inbox, '0.csv'));
  writeFileSync(join(site.inbox, '1.csv'), 'changed');

  await expect.poll(() => verbsOf(site)('trigger', { instance: 'a' }).then(() => listTree(site.inbox))).toEqual([]);
  expect(await extract(site.outbox)).toEqual({ ...tables(2, 2), '1.csv': 'changed' });
});

describe.each([
  ['that can be read', {}],
  ['that is write-only', { writeOnly: true }],
])('no row lands twice in a bucket %s', (_, behaviour) => {
  test('after a lost reply', async () => {
    const { s3, site, rows } = await toBucket({ bundle: LINES, compression: 'gzip' }, behaviour);
    s3.inject({ operation: 'PutObject', loseReply: true });
    site.drop(tables(5));
    await (await site.start()).drained();

    expect(s3.requestsFor('PutObject')[0]).not.toHaveProperty('status');
    expect([s3.objects.size, rows()]).toEqual([1, ['0', '1', '2', '3', '4']]);
  });

  test('after a restart that follows a lost reply, though a member has grown and more files have come', async () => {
    const retry = { baseDelayMs: 60_000, maxDelayMs: 60_000 };
    const { s3, site, rows } = await toBucket({ bundle: LINES, compression: 'gzip' }, behaviour, { retry });
    const heal = s3.inject({
      operation: 'PutObject',
      when: ({ key }) => key.endsWith('.gz'),
      loseReply: true,
      times: 9,
    });
    site.drop(tables(3));
    await site.start();
    await expect.poll(() => site.eventsOf('replication-failed')).not.toHaveLength(0);
    await site.stop();
    expect(rows()).toEqual(['0', '1', '2']);

    heal();
    appendFileSync(join(site.inbox, '1.csv'), '5\n');
    site.drop(tables(2, 3));
    await (await site.start()).drained();
    expect(rows()).toEqual(['0', '1', '2', '3', '4', '5']);
  });
});

describe('no row is lost or doubled when, with the bundle on its way,', () => {
  const grow = ({ inbox }: Rig) => appendFileSync(join(inbox, '0.csv'), '7\n');
  const replace = (site: Rig) => site.drop({ '0.csv': table(7) });
  const remove = ({ inbox }: Rig) => rmSync(join(inbox, '0.csv'));

  test.each([
    ['its only member grows and the reply is lost', 1, grow, 'lost', ['0', '7']],
    ['a member grows', 2, grow, 'late', ['0', '1', '7']],
    ['a member is replaced', 2, replace, 'late', ['0', '1', '7']],
    ['a member is replaced and the reply is lost', 2, replace, 'lost', ['0', '1', '7']],
    ['a member is removed and the reply is lost', 2, remove, 'lost', ['0', '1']],
    ['a member is replaced and the request is lost', 2, replace, 'unsent', ['1', '7']],
  ])('%s', async (_, count, change, fate, expected) => {
    const { site, rows } = await toBucket({ bundle: LINES, compression: 'gzip' });
    site.onDestination = (destination) => {
      const send = destination.send.bind(destination);
      vi.spyOn(destination, 'send').mockImplementationOnce(async (upload) => {
        const receipt = fate === 'unsent' ? 'taken' : await send(upload);
        change(site);
        await site.running().scan();
        if (fate === 'late') return receipt;
        throw new Fault('outage', 'The link dropped');
      });
    };
    site.drop(tables(count));
    await (await site.start()).drained();
    expect(rows()).toEqual(expected);
  });
});

describe('a kept file that grows', () => {
  const completion = { onSuccess: 'keep' };
  const numbered = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => `${from + index}`);

  test.each([
    ['adds only its new rows to bundles, also past the size of a member', { bundle: LINES }, [1, 2, 3e4, 2e5, 200_001]],
    ['replaces its compressed copy', {}, [1, 2, 2e5, 200_001]],
  ])('%s', async (_, keys, totals) => {
    const { site, rows } = await toBucket({ ...keys, compression: 'gzip' }, {}, { completion });
    site.drop(tables(1));
    await (await site.start()).replicated(1);
    for (let step = 1; step < totals.length; step++) {
      appendFileSync(join(site.inbox, '0.csv'), `${numbered(totals[step - 1]!, totals[step]!).join('\n')}\n`);
      await site.replicated(step + 1);
    }
    expect(rows().join() === numbered(0, totals.at(-1)!).sort().join()).toBe(true);
  });
});

test('a bundle that was begun is finished after the key is removed', async () => {
  const { s3, site, rows } = await toBucket({ bundle: LINES, compression: 'gzip' });
  const release = s3.inject({ operation: 'PutObject', hold: true });
  site.drop(tables(2));
  await site.start();
  await expect.poll(() => s3.requestsFor('PutObject')).toHaveLength(1);
  await site.stop();
  release();

  delete site.instance.egress[0]!.bundle;
  await (await site.start()).drained();
  expect([s3.objects.size, rows()]).toEqual([1, ['0', '1']]);
});

describe('a bundle that fails', () => {
  const failures = (site: Rig) => expect.poll(() => site.eventsOf('replication-failed').length);

  test('holds up no other folder, though it looks like an outage', async () => {
    const { s3, site } = await toBucket({ bundle: LINES });
    s3.inject({
      operation: 'PutObject',
      when: ({ key }) => key.startsWith('bad'),
      error: [403, 'AccessDenied'],
      times: 1e6,
    });
    const refused = Array.from({ length: 20 }, (_, index) => `bad${index}/a.csv`).sort();
    site.drop(Object.fromEntries(refused.map((path) => [path, table(1)])));
    await failures(await site.start()).toBeGreaterThan(2);
    site.drop({ 'good/a.csv': table(2), 'good/p.jpg': 'photo' });
    await expect.poll(() => listTree(site.inbox)).toEqual(refused);
  });

  test('shows in status, and is tried again on trigger', async () => {
    const site = toDirectory({ bundle: LINES }, { retry: { baseDelayMs: 600_000, maxDelayMs: 600_000 } });
    site.onDestination = (destination) =>
      vi.spyOn(destination, 'send').mockRejectedValueOnce(new Fault('file', 'Damaged'));
    site.drop(tables(2));
    await site.start();
    await expect.poll(() => site.status().failed).toMatchObject({ count: 1, items: [{ lastError: 'local: Damaged' }] });
    await verbsOf(site)('trigger', { instance: 'a' });
    await site.drained();
  });

  test.each([{}, { writeOnly: true }])('is split if the link always cuts it: %o', async (behaviour) => {
    const { s3, site } = await toBucket({ bundle: TAR }, behaviour);
    const when = ({ headers }) => Number(headers['content-length']) > 300e3;
    s3.inject({ operation: 'PutObject', when, resetAfterBytes: 250e3, times: 1e6 });
    site.drop(Object.fromEntries([1, 2, 3, 4].map((seed) => [`${seed}.bin`, noise(100e3, seed)])));
    await (await site.start()).drained();
    const names = [...s3.objects.values()]
      .flatMap(({ body }) => (body.length ? untar(body) : []))
      .map(([name]) => name);
    expect(names.sort()).toEqual(['1.bin', '2.bin', '3.bin', '4.bin']);
  });

  test('lets a single pass end while the schedule holds it back', async () => {
    const site = toDirectory({ bundle: LINES });
    site.onDestination = (destination) => vi.spyOn(destination, 'send').mockRejectedValue(new Fault('outage', 'Down'));
    site.drop(tables(1));
    await failures(await site.start()).toBeGreaterThan(0);
    Object.assign(site.instance, { schedule: { onlyWhen: { fileExists: join(site.root, 'never') } } });
    await site.restart();
    expect(await singlePass(site.component())).toContainEqual({ outcome: 'Not replicated', text: '1 not sent' });
  });
});

test('a tar of tiny files fits an allowance', async () => {
  const { site } = await toBucket({ bundle: TAR }, {}, { limits: { allowance: { bytes: 200e3, per: 'day' } } });
  site.drop(tables(300));
  await site.start();
  await expect.poll(() => site.status().replicated.count).toBeGreaterThan(100);
});

describe('a kept file is removed only if its copy is still there', () => {
  test.each([
    ['in a bundle that is gone', { bundle: LINES }, {}, true, 2],
    ['in a bundle that is there', { bundle: LINES }, {}, false, 1],
    ['sent before compression was turned on', {}, { compression: 'gzip' }, true, 2],
  ])('%s', async (_, before, after, wipe, objects) => {
    const site = toDirectory(before, { completion: { onSuccess: 'keep' } });
    site.drop(tables(2));
    await (await site.start()).replicated(2);
    await site.stop();
    if (wipe) for (const name of listTree(site.outbox)) rmSync(join(site.outbox, name));
    site.instance.completion.onSuccess = 'delete';
    Object.assign(site.instance.egress[0]!, after);
    await (await site.start()).drained();
    expect(listTree(site.outbox)).toHaveLength(objects);
  });
});

describe('compression', () => {
  test('adds .gz, and leaves compressed types as they are', async () => {
    const site = toDirectory({ compression: 'gzip' });
    site.drop({ 'a.log': 'text', 'b.JPG': 'photo', 'empty.csv': '' });
    await (await site.start()).drained();

    const landed = readTree(site.outbox, 'latin1');
    const plain = (name: string) => gunzipSync(Buffer.from(landed[name]!, 'latin1')).toString();
    expect(Object.keys(landed)).toEqual(['a.log.gz', 'b.JPG', 'empty.csv.gz']);
    expect([plain('a.log.gz'), landed['b.JPG'], plain('empty.csv.gz')]).toEqual(['text', 'photo', '']);
  });

  test('cuts a name that has no room for .gz', async () => {
    const site = toDirectory({ compression: 'gzip' });
    site.drop({ ['n'.repeat(255)]: 'text' });
    await (await site.start()).drained();
    expect(listTree(site.outbox)).toEqual([`${'n'.repeat(252)}.gz`]);
  });

  test('never overwrites a file that has the name with .gz already', async () => {
    const site = toDirectory({ compression: 'gzip' });
    mkdirSync(site.outbox);
    site.drop({ 'a.log': 'text', 'a.log.gz': 'other' });
    await (await site.start()).drained();
    expect(listTree(site.outbox)).toHaveLength(2);
  });

  test('resumes in mid-file after a restart, beyond what memory holds', async () => {
    const multipart = { thresholdBytes: 5 * MiB, partSizeBytes: 5 * MiB, maxConcurrentParts: 1 };
    const { s3, site } = await toBucket({ compression: 'gzip', multipart });
    const content = noise(22 * MiB);
    const parts = () => s3.requestsFor('UploadPart').map(({ partNumber }) => partNumber);
    const release = s3.inject({ operation: 'UploadPart', partNumber: 3, hold: true });
    site.drop({ 'large.dat': content });
    await site.start();
    await expect.poll(parts).toContain(3);
    await site.stop();
    release();

    await (await site.start()).drained();
    expect(parts()).toEqual([1, 2, 3, 3, 4, 5]);
    expect(gunzipSync(s3.objects.get('large.dat.gz')!.body).equals(content)).toBe(true);
  });
});
