import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { askSocket } from '../../src/control/socket.ts';
import { decodeEnvelope } from '../../src/protocol/envelope.ts';
import { describeWithDebian } from '../support/debian-suite.ts';
import { KEYS, OPERATOR, startIotGateway } from '../support/iot-gateway.ts';
import { MOSQUITTO, startMosquitto } from '../support/mosquitto.ts';
import { listen, LOOPBACK, start, waitFor } from '../support/processes.ts';
import { PRODUCT, runArguments, startProduct } from '../support/product.ts';
import { scratch, writeTree } from '../support/scratch.ts';
import { documentOf, OUTAGE, standInDevices } from '../support/stand-in-devices.ts';

function launch(args: string[], env = {}) {
  const product = startProduct(args, env);
  onTestFinished(() => product.stop('SIGKILL').then(() => undefined));
  return product;
}

async function run(args: string[], env = {}) {
  const product = launch(args, env);
  return { code: (await product.exited).code, stdout: product.stdout(), stderr: product.stderr() };
}

function fileOf(text: string) {
  const path = join(scratch(), 'file');
  writeFileSync(path, text);
  return path;
}

/** A component with an instance that has sent a file, and one that has failed to if `broken`. */
async function gateway(thing: string, sections: object, broken = false) {
  const root = scratch();
  writeTree(root, { 'good/a.csv': 'a', 'bad/b.csv': 'new', ...(broken && { 'out/b.csv': 'old' }) });
  const instance = (name: string) => ({
    ingress: { path: join(root, name), readiness: { strategy: 'rename' } },
    egress: [{ type: 'local', path: join(root, 'out'), onExisting: 'fail' }],
  });
  const component = { global: { diskLowPercent: 0 }, instances: { good: instance('good'), bad: instance('bad') } };
  const product = launch([...runArguments(root, { ...sections, component }), '-t', thing]);
  await waitFor(product, 'it was ready', () => product.output().includes('is ready'));
  await expect
    .poll(() => askSocket(join(root, 'state'), 'get-status', {}))
    .toMatchObject({ result: { instances: [1, broken ? 0 : 1].map((count) => ({ replicated: { count } })) } });
  if (broken) await waitFor(product, 'it gave up', () => product.output().includes('retries-exhausted'));
  return { root, product };
}

await describeWithDebian('a fleet', MOSQUITTO, (programs) => {
  it('shows the broken one of 400 first, and polls only the rows on the screen', async () => {
    const { url, client } = await startMosquitto(programs);
    const documents = Array.from({ length: 400 }, (_, n) => documentOf(`gw-${n}`, n === 371 ? OUTAGE : {}));
    const { pubsub } = await client();
    standInDevices(pubsub, documents);
    const polledBy = new Map<unknown, string[]>();
    pubsub.subscribe('ecv1/+/+/cmd/get-status', (topic, bytes) => {
      const asker = decodeEnvelope(bytes).header!.replyTo;
      polledBy.set(asker, [...(polledBy.get(asker) ?? []), topic.split('/')[1]]);
    });

    const command = `stty rows 24 cols 80; exec '${PRODUCT}' status --watch --broker ${url}`;
    const terminal = start('script', ['-qc', command, '/dev/null']);
    onTestFinished(() => terminal.stop('SIGKILL').then(() => undefined));
    expect(await run(['status', '--problems', '--broker', url])).toEqual({
      code: 1,
      stdout: expect.stringMatching(
        /^400 devices: 1 outage, 399 idle\n\n.*\ngw-371 +outage .* 9\.9\.9\n {2}a: s3 is down: refused\n$/,
      ),
      stderr: expect.stringMatching(/^Listened for 2 s\. .*--expect/),
    });
    const screen = () => terminal.output().split('\x1b[H').at(-1)!.replaceAll('\x1b[K', '');
    await expect
      .poll(screen)
      .toMatch(/400 devices[^]*VERSION\r\ngw-371 +outage[^]*\ngw-16 .*9\.9\.9\r\n… and 382 more devices/);
    const [bySinglePass, byWatch] = [...polledBy.values()].sort((a, b) => a.length - b.length);
    expect(bySinglePass).toEqual(['gw-371']);
    // Others may have been on screen for a moment, while the keepalives came in.
    expect(byWatch.length).toBeLessThan(60);
  });

  it('finds real devices by roll call, long before their next keepalive', async () => {
    const { url, broker, client } = await startMosquitto(programs);
    const sections = { messaging: { local: broker }, heartbeat: { intervalSecs: 3600 }, tags: { site: 'york' } };
    await Promise.all([gateway('gw-01', sections), gateway('gw-02', sections, true)]);
    const keepalives: unknown[] = [];
    (await client()).pubsub.subscribe('ecv1/gw-02/+/state', (_, bytes) => keepalives.push(decodeEnvelope(bytes).state));
    const one = ['--broker', url, '--thing', 'gw-02'];
    const [{ code, stdout }, good, misspelt] = await Promise.all([
      run(['status', '--json', '--broker', url, '--listen', '2.5']),
      run(['status', 'good', ...one]),
      run(['status', 'goood', ...one]),
    ]);
    expect(code).toBe(1);
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
    ).toMatchObject([
      {
        device: 'gw-02',
        health: { state: 'failing', problems: [expect.stringMatching(/^bad: 1 file failed, b.csv/)] },
      },
      { device: 'gw-01', health: { problems: [] }, tags: { site: 'york' }, version: expect.any(String) },
    ]);

    expect(keepalives).toMatchObject([{ extra: { intervalSecs: 3600, summary: { state: 'failing', failed: 1 } } }]);

    expect(good).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(
        /^gw-02 \(version .*\), 1 instance: 1 idle\n[^]*\ngood +just now +[\d.]+ .B of [\d.]+ .B\n$/,
      ),
    });
    expect(misspelt).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('No instance "goood". gw-02 has '),
    });
  });

  it('is reached through IoT Core with a signed request, and again after the connection is cut', async () => {
    const cloud = await startIotGateway(programs);
    const { root, product } = await gateway('gw-01', {
      messaging: { northbound: cloud.broker },
      cloud: { enabled: true, encoding: 'json', stateIntervalSecs: 1 },
    });
    const profile = fileOf(
      `[ops]\naws_access_key_id=${OPERATOR.accessKeyId}\naws_secret_access_key=${OPERATOR.secretAccessKey}\n` +
        `aws_session_token=${OPERATOR.sessionToken}\n`,
    );
    const watcher = launch(['status', '--watch', '--problems', ...cloud.args], KEYS);
    const env = { ...KEYS, AWS_SECRET_ACCESS_KEY: 'wrong', AWS_SHARED_CREDENTIALS_FILE: profile };
    expect(
      await run(['status', ...cloud.args, '--profile', 'ops', '--expect', fileOf('gw-01\r\n')], env),
    ).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^1 device: 1 idle\n/),
      stderr: expect.stringMatching(/^Listened for 0 s[^\n]*\n$/),
    });

    await expect.poll(watcher.stdout).toContain('1 device: 1 idle');
    cloud.cut();
    writeTree(root, { 'out/c.csv': 'old', 'bad/c.csv': 'new' });
    await expect.poll(watcher.stdout).toMatch(/gw-01 +failing .*\n {2}bad: 1 file failed, c.csv/);
    await product.stop();
    await expect.poll(watcher.stdout).toMatch(/gw-01 +stopped/);

    const filters = (await cloud.client()).pubsub.filters;
    expect(Math.max(...filters.map((filter) => filter.split('/').length - 1))).toBe(7);
  });

  it('says why IoT Core cannot be used', async () => {
    const cloud = await startIotGateway(programs, [`acl_file ${fileOf('topic read #\n')}`]);
    const tunnels: string[] = [];
    const proxy = createServer().on('connect', ({ url }, socket) => {
      tunnels.push(url!);
      const upstream = connect(Number(url!.split(':')[1]), LOOPBACK).on('error', () => socket.destroy());
      socket.on('error', () => upstream.destroy()).write('HTTP/1.1 200 OK\r\n\r\n');
      socket.pipe(upstream).pipe(socket);
    });
    const viaProxy = { https_proxy: `http://${LOOPBACK}:${await listen(proxy)}`, no_proxy: '', NO_PROXY: '' };
    onTestFinished(() => void proxy.close());

    const trigger = async (env: object, ...more: string[]) => {
      const { code, stderr } = await run(['trigger', '-t', 'gw-01', ...cloud.args, ...more], { ...KEYS, ...env });
      return `${code} ${stderr}`;
    };
    expect(
      await Promise.all([
        trigger({ AWS_SECRET_ACCESS_KEY: 'wrong' }),
        trigger({}, '--profile', 'absent'),
        trigger(viaProxy),
      ]),
    ).toEqual([
      expect.stringMatching(/^1 .*refused the signature/),
      expect.stringMatching(/^1 .*no AWS credentials for the profile "absent"/),
      expect.stringMatching(/^1 .*refused a message to ecv1\/gw-01\/.*NotAuthorized.*IAM policy/),
    ]);
    expect(tunnels).toEqual([cloud.args[1]]);
  });
});
