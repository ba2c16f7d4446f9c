import { existsSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { describeWithDebian } from '../support/debian-suite.ts';
import { NATS, startNats } from '../support/nats.ts';
import { gate, rig, tapWire, untilAborted } from '../support/rig.ts';
import { startS3 } from '../support/s3/server.ts';
import { listTree, writeTree } from '../support/scratch.ts';

const FOREIGN = '{"name":"lock","author":"file-replicator/a","node":"gw-012"}';
const TABLES = [expect.stringMatching(/A_.*csv$/), expect.stringMatching(/B_.*csv$/)];

await describeWithDebian('the lock file', NATS, (programs) => {
  /** One message waits, which makes a batch of two files. */
  async function exporter(egress: object = {}) {
    const nats = await startNats(programs);
    await nats.publish('{"n":1}');
    const site = rig();
    const tables = { A: { subject: 'plant.>' }, B: { subject: 'plant.>' } };
    site.instance.ingress = {
      type: 'records',
      from: { type: 'nats', servers: [nats.url], stream: 'PLANT' },
      write: { type: 'tables', every: '100ms', fileMode: '440', tables },
    };
    const place = 'bucket' in egress ? {} : { type: 'local', path: site.outbox };
    site.instance.egress = [{ ...place, lockFile: { retries: 3, retryDelay: '20ms' }, ...egress }];
    const landed = () => (existsSync(site.outbox) ? listTree(site.outbox) : []);
    return { ...site, nats, lock: join(site.outbox, 'lock'), landed };
  }

  async function bucket() {
    const s3 = await startS3();
    onTestFinished(s3.close);
    return { s3, egress: { type: 's3', bucket: s3.bucket, endpointUrl: s3.url } };
  }

  test('names the batch, and stays until its last file has landed, through a restart', async () => {
    const site = await exporter();
    const wire = tapWire();
    wire.tap = (_, { name, signal }) => name.startsWith('B') && untilAborted(signal);
    await site.start();
    await expect.poll(site.landed).toContainEqual(expect.stringMatching(/^A_/));
    const lock = { name: 'lock', author: 'file-replicator/a', node: 'gw-01', files: TABLES, wm: 1 };
    expect(JSON.parse(readFileSync(site.lock, 'utf8'))).toEqual(lock);

    await site.stop();
    expect(site.landed()).toContain('lock');
    wire.tap = undefined;
    await site.start();
    await expect.poll(site.landed).toEqual(TABLES);
    expect(site.logged.join()).not.toContain('Taking over');
    expect(statSync(join(site.outbox, site.landed()[0])).mode & 0o777).toBe(0o440);
  });

  test('with ha, outlasts a primary that stands down in mid-batch, until the next one has landed the rest', async () => {
    const first = await exporter();
    first.instance.ingress.ha = true;
    const wire = tapWire();
    wire.tap = (_, { name, signal }) => name.startsWith('B') && untilAborted(signal);
    await first.start();
    await expect.poll(first.landed).toContainEqual(expect.stringMatching(/^A_/));
    await first.stop();
    expect(first.landed()).toContain('lock');

    wire.tap = undefined;
    const second = rig();
    Object.assign(second.instance, first.instance);
    await second.start({ thingName: 'gw-02' });
    // The stopped node's partial file is its own to clear away.
    await expect.poll(() => first.landed().filter((name) => !name.startsWith('.'))).toEqual(TABLES);
    expect(second.logged.join()).toContain('Taking over');
    await second.stop();
  });

  test("waits for another writer's lock to go, however long that takes", async () => {
    const site = await exporter({ lockFile: { retries: 1, retryDelay: '1500ms' } });
    site.instance.retry.stallTimeout = '500ms';
    writeTree(site.outbox, { lock: FOREIGN });
    await site.start();
    await expect.poll(() => site.status().inProgress.length).toBe(2);
    expect(site.landed()).toEqual(['lock']);
    rmSync(site.lock);
    await expect.poll(site.landed).toEqual(TABLES);
    expect(site.logged.join()).not.toContain('Taking over');
    expect(site.eventsOf('replication-failed')).toEqual([]);
  });

  test('leaves a lock that another writer has taken from us', async () => {
    const site = await exporter();
    const held = gate();
    tapWire().tap = () => held.opened;
    await site.start();
    await expect.poll(site.landed).toContain('lock');
    writeTree(site.outbox, { lock: FOREIGN });
    held.open();
    await site.replicated(2);
    await site.stop();
    expect(readFileSync(site.lock, 'utf8')).toBe(FOREIGN);
  });

  test('goes from one destination while another is down', async () => {
    const { s3, egress } = await bucket();
    await s3.stop();
    const site = await exporter();
    site.instance.egress.push({ ...egress, lockFile: {} });
    await site.start();
    await expect.poll(site.landed).toEqual(TABLES);
    await s3.resume();
    await expect.poll(() => [...s3.objects.keys()].sort()).toEqual(TABLES);
  });

  test("takes over a dead writer's lock on S3 after the retries, above the dated folders", async () => {
    const { s3, egress } = await bucket();
    s3.put('export/lock', Buffer.from(FOREIGN));
    const site = await exporter({ ...egress, prefix: 'export/y={yyyy}' });
    await site.start();
    await expect.poll(() => [...s3.objects.keys()].sort()).toEqual(TABLES);
    const steps = s3.requests
      .map(({ operation, key }) => `${operation} ${key}`)
      .filter((step) => !step.endsWith('-check'));
    expect(steps.slice(0, 5)).toEqual([...Array(4).fill('GetObject export/lock'), 'PutObject export/lock']);
    expect(steps.at(-1)).toBe('DeleteObject export/lock');
  });

  test('that could not be removed goes after a restart, with no new batch', async () => {
    const { s3, egress } = await bucket();
    const allow = s3.inject({ operation: 'DeleteObject', times: Infinity, error: [403, 'AccessDenied'] });
    const site = await exporter(egress);
    await site.start();
    await expect.poll(() => site.logged.join()).toContain('allow s3:DeleteObject');
    await site.stop();
    allow();
    expect(s3.objects.has('lock')).toBe(true);
    await site.start();
    await expect.poll(() => [...s3.objects.keys()].sort()).toEqual(TABLES);
  });

  test('says which permissions a write-only bucket lacks, and sends nothing unlocked', async () => {
    const { s3, egress } = await bucket();
    s3.options.writeOnly = true;
    const site = await exporter(egress);
    await site.start();
    await expect.poll(() => site.eventsOf('replication-failed')[0]?.message).toContain('allow s3:GetObject');
    expect(s3.objects.size).toBe(0);
  });
});
