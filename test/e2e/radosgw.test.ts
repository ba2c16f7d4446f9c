import { createServer, request as forward } from 'node:http';
import { join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { describeWithDebian } from '../support/debian-suite.ts';
import { listen, LOOPBACK, waitFor } from '../support/processes.ts';
import { runArguments, startProduct } from '../support/product.ts';
import { RADOSGW_PACKAGES, startRadosgw, type Radosgw } from '../support/radosgw.ts';
import { digestTree, LARGE_FILE, noise, writeSampleTree } from '../support/sample-tree.ts';
import { listTree, scratch, writeTree } from '../support/scratch.ts';

/** Passes requests on untouched, except the parts in `hold`, which get no answer and never reach the server. */
async function startPartProxy(target: string) {
  const parts = { hold: [] as number[], held: [] as number[], passed: [] as number[] };
  const server = createServer((request, response) => {
    const part = Number(new URL(request.url!, target).searchParams.get('partNumber'));
    if (parts.hold.includes(part)) {
      parts.held.push(part);
      return;
    }
    if (part) parts.passed.push(part);
    const { method, url: path, headers } = request;
    const upstream = forward(target, { method, path, headers }, (reply) => {
      reply.pipe(response.writeHead(reply.statusCode!, reply.headers));
    });
    request.pipe(upstream.on('error', (error) => response.destroy(error)));
  });
  onTestFinished(() => server.close().closeAllConnections());
  return { parts, endpoint: `http://${LOOPBACK}:${await listen(server)}` };
}

await describeWithDebian('the built product against Ceph radosgw', RADOSGW_PACKAGES, () => {
  let radosgw: Radosgw;
  beforeAll(async () => {
    radosgw = await startRadosgw();
    return radosgw.stop;
  });

  async function setUp(endpointUrl: string) {
    const directory = scratch();
    const source = join(directory, 'source');
    const bucket = await radosgw.createBucket();
    const instance = {
      ingress: { path: source, recursive: true, readiness: { strategy: 'stability', quietSecs: 0 } },
      egress: [{ type: 's3', bucket, endpointUrl }],
      completion: { onSuccess: 'delete', writerGrace: '0s' },
    };
    const args = runArguments(directory, { component: { instances: { plant: instance } } });

    function runOnce() {
      const { accessKeyId, secretAccessKey } = radosgw.credentials;
      const credentials = { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey };
      const product = startProduct([...args, '--once'], credentials);
      onTestFinished(async () => void (await product.stop('SIGKILL')));
      return product;
    }

    async function readBack() {
      const copy = scratch();
      await radosgw.download(bucket, copy);
      return digestTree(copy);
    }

    const openUploads = async () =>
      JSON.parse(await radosgw.rclone('backend', 'list-multipart-uploads', `s3:${bucket}`))[bucket];
    return { source, runOnce, readBack, openUploads };
  }

  test('a real tree with empty, 100 MiB and oddly named files arrives byte for byte and leaves the source', async () => {
    const { source, runOnce, readBack } = await setUp(radosgw.endpoint);
    const digests = writeSampleTree(source);

    const product = runOnce();

    expect((await product.exited).code, product.output()).toBe(0);
    expect(await readBack()).toEqual(digests);
    expect(listTree(source)).toEqual([]);
  });

  test('after kill -9 in mid-upload, a restart sends only the parts that were not acknowledged', async () => {
    const { parts, endpoint } = await startPartProxy(radosgw.endpoint);
    const { source, runOnce, readBack, openUploads } = await setUp(endpoint);
    writeTree(source, { [LARGE_FILE.path]: noise(33 * 2 ** 20) });
    const digests = digestTree(source);

    // Of seven parts, four are in flight at a time: once all four are held, the other three have been answered.
    parts.hold = [2, 4, 6, 7];
    const killed = runOnce();
    await waitFor(killed, 'four parts were held', () => parts.held.length === 4);
    await killed.stop('SIGKILL');

    expect(parts.passed.toSorted()).toEqual([1, 3, 5]);
    expect(await readBack()).toEqual({});
    expect(await openUploads()).toHaveLength(1);
    expect(listTree(source)).toEqual([LARGE_FILE.path]);

    Object.assign(parts, { hold: [], passed: [] });
    const restarted = runOnce();

    expect((await restarted.exited).code, restarted.output()).toBe(0);
    expect(parts.passed.toSorted()).toEqual([2, 4, 6, 7]);
    expect(await readBack()).toEqual(digests);
    expect(await openUploads()).toEqual([]);
    expect(listTree(source)).toEqual([]);
  });
});
