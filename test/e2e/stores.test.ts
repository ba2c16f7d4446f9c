import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { startGcs } from '../support/gcs/server.ts';
import { waitFor } from '../support/processes.ts';
import { runArguments, startProduct } from '../support/product.ts';
import { MiB, SMALL_PARTS } from '../support/s3/harness.ts';
import { type S3Options, startS3 } from '../support/s3/server.ts';
import { listTree, scratch, writeTree } from '../support/scratch.ts';

function launch(args: string[]) {
  const product = startProduct(args);
  onTestFinished(() => product.stop('SIGKILL').then(() => undefined));
  return product;
}

async function run(args: string[]) {
  const product = launch(args);
  return { code: (await product.exited).code, output: product.output() };
}

/** One instance that has `a.csv` to send. */
function setUp(instance: object, content = 'later') {
  const root = scratch();
  const source = join(root, 'in');
  writeTree(source, { 'a.csv': content });
  const ingress = { path: source, readiness: { strategy: 'rename' } };
  const a = { ingress, completion: { onSuccess: 'delete' }, ...instance };
  const args = runArguments(root, { logging: { level: 'DEBUG' }, component: { instances: { a } } });
  return { source, args, status: (...more: string[]) => run(['status', '--state', join(root, 'state'), ...more]) };
}

async function serveS3(options: S3Options = {}) {
  const s3 = await startS3(options);
  onTestFinished(s3.stop);
  return { s3, egress: { type: 's3', bucket: s3.bucket, endpointUrl: s3.url, ...SMALL_PARTS } };
}

describe('with write-only access to a store that ignores conditions', () => {
  async function expectHeldBack(egress: object, size: number) {
    const { source, args } = setUp({ egress: [egress] }, 'x'.repeat(size));
    const product = launch(args);
    await waitFor(product, 'it had tried', () => /replication-(failed|completed)/.test(product.output()));
    expect(product.output()).toContain('set onExisting to overwrite');
    expect(listTree(source)).toEqual(['a.csv']);
  }

  it.each([
    ['ignored', 5],
    ['ignoredOnComplete', 6 * MiB],
  ] as const)('the first file overwrites nothing in S3 (%s, %i bytes)', async (conditions, size) => {
    const { s3, egress } = await serveS3({ conditions, writeOnly: true });
    s3.put('plant/a.csv', 'earlier');
    await expectHeldBack({ ...egress, prefix: 'plant/' }, size);
    expect(String(s3.objects.get('plant/a.csv')!.body)).toBe('earlier');
    expect(s3.checks.get('plant/.file-replicator-check')!.body).toHaveLength(0);
  });

  it.each([5, MiB])('the first file overwrites nothing in Cloud Storage (%i bytes)', async (size) => {
    const gcs = await startGcs({ ignoresConditions: true, writeOnly: true });
    onTestFinished(gcs.stop);
    gcs.bucket.insert({ name: 'a.csv' }, Buffer.from('earlier'));
    await expectHeldBack({ ...gcs.egress, accessToken: gcs.accessToken, chunkBytes: MiB / 4 }, size);
    expect(String(gcs.bucket.objects.get('a.csv')!.body)).toBe('earlier');
  });
});

describe('the receipt', () => {
  async function receiptOf(egress: object, verify: string) {
    const { args } = setUp({ egress: [egress], completion: { onSuccess: 'delete', verify } }, 'a');
    return /replication-completed a\.csv \(\w+\): (.*)/.exec((await run([...args, '--once'])).output)?.[1];
  }

  it.each([
    ['checksum', 'confirmed by crc32c:c1d04330'],
    ['size', 'confirmed by size'],
    ['none', 'not confirmed'],
  ])('of a local copy under verify: %s says "%s"', async (verify, receipt) => {
    expect(await receiptOf({ type: 'local', path: scratch() }, verify)).toBe(receipt);
  });

  it.each([
    [{}, 'confirmed by crc32c:c1d04330'],
    [{ ignoresChecksums: true, opaqueEtags: true }, 'confirmed by size'],
  ])('under verify: size shows a checksum only if S3 returned it (%o)', async (options, receipt) => {
    expect(await receiptOf((await serveS3(options)).egress, 'size')).toBe(receipt);
  });
});

it('status and the log call a destination by its name, and messages carry both names', async () => {
  const [plant, warehouse] = await Promise.all([serveS3(), serveS3()]);
  warehouse.s3.inject({ error: [403, 'AccessDenied'], times: Infinity });
  const egress = { plant: plant.egress, warehouse: warehouse.egress };
  const { args, status } = setUp({ egress, retry: { baseDelayMs: 50 } });
  const product = launch(args);
  await waitFor(product, 'it was down', () => product.output().includes('destination-unreachable'));

  const { output } = await status();
  expect(output).toContain('a: warehouse has been down');
  expect(output).toContain('a.csv (failed): warehouse: ');
  expect(product.output()).toContain('destination-unreachable (warehouse)');
  expect(output + product.output()).not.toContain('s3#');
  expect(JSON.parse((await status('--json')).output).instances[0].destinations).toMatchObject([
    { destination: 's3#1', destinationName: 'plant' },
    { destination: 's3#2', destinationName: 'warehouse' },
  ]);
});
