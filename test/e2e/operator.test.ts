import { existsSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { describeWithDebian } from '../support/debian-suite.ts';
import { MOSQUITTO, startMosquitto } from '../support/mosquitto.ts';
import { start, waitFor } from '../support/processes.ts';
import { PRODUCT, runArguments, startProduct } from '../support/product.ts';
import { readTree, scratch, writeTree } from '../support/scratch.ts';

function launch(args: string[], env = {}) {
  const product = startProduct(args, env);
  onTestFinished(() => product.stop('SIGKILL').then(() => undefined));
  return product;
}

async function run(args: string[], env = {}) {
  const product = launch(args, env);
  return { code: (await product.exited).code, output: product.output().trim() };
}

/** A component whose one file has been given up, because its name is taken. */
async function gateway(thing: string, sections: object = {}) {
  const root = scratch();
  writeTree(root, { 'in/a.csv': 'new', 'out/a.csv': 'old' });
  const spool = {
    ingress: { path: join(root, 'in'), readiness: { strategy: 'rename' } },
    egress: [{ type: 'local', path: join(root, 'out'), onExisting: 'fail' }],
  };
  const args = [...runArguments(root, { ...sections, component: { instances: { spool } } }), '-t', thing];
  const start = async () => {
    const product = launch(args);
    await waitFor(product, 'it was ready', () => product.output().includes('is ready'));
    return product;
  };
  const product = await start();
  await waitFor(product, 'it gave up', () => product.output().includes('retries-exhausted'));
  return { root, product, start, state: ['--state', join(root, 'state')] };
}

async function tryEveryVerb(address: string[], env = {}) {
  const said = async (...args: string[]) => {
    const { code, output } = await run([...args, ...address], env);
    return `${code} ${output}`;
  };
  expect(await said('status')).toMatch(
    /^1 gw-01 \(version .*\), 1 instance: 1 failing\n[^]*spool +failing +0 +0 B +0 +1 +0 B +0 B\n\nspool: a.csv \(exhausted\)/,
  );
  expect(await said('requeue', 'spool', 'a.csv')).toBe('0 Requeued 1 file of spool');
  expect(await said('deactivate', 'spool', '--no-persist')).toBe('0 spool is inactive until the component restarts');
  expect(await said('trigger', 'spool')).toBe('1 file-replicator: spool is inactive. Activate it first.');
  expect(await said('activate', 'spool', '--reset')).toBe('0 spool is active, as its configuration says');
  expect(await said('trigger', '--ignore-window', '--json')).toMatch(/^0 \{.*"ignoreWindow":true/);
  expect(await said('activate', 'spoon')).toBe('2 file-replicator: No instance "spoon"');
}

it('stops when its terminal closes, and takes SIGHUP for a reload where it has none', async () => {
  const { root, product, state } = await gateway('gw-01');
  process.kill(product.pid, 'SIGHUP');
  expect(await run(['status', ...state])).toMatchObject({ output: expect.stringContaining('1 instance') });
  await product.stop();

  const command = `exec '${PRODUCT}' run -c config.json --state state`;
  const terminal = start('script', ['-qc', command, '/dev/null'], { cwd: root });
  await waitFor(terminal, 'it was ready', () => terminal.output().includes('is ready'));
  await terminal.stop('SIGKILL');
  // Only an orderly stop removes the socket.
  await expect.poll(() => existsSync(join(root, 'state/control/verbs.sock'))).toBe(false);
});

describe('over the control socket', () => {
  it('every verb works', async () => tryEveryVerb((await gateway('gw-01')).state));

  it('a kill leaves a socket that misleads nobody, and a watcher carries on after the restart', async () => {
    const { product, start, state } = await gateway('gw-01');
    const watcher = launch(['status', '--watch', '--json', ...state]);
    const latest = () => JSON.parse(watcher.stdout().trim().split('\n').at(-1) || '{}');
    await expect.poll(latest).toMatchObject({ thing: 'gw-01', summary: { active: 1 } });
    await product.stop('SIGKILL');
    expect(existsSync(join(state[1], 'control/verbs.sock'))).toBe(true);
    await expect.poll(latest).toMatchObject({ offline: expect.stringMatching(/^Nothing is running in /) });
    await start();
    await expect.poll(latest).toMatchObject({ summary: { active: 1 } });
    expect((await watcher.stop('SIGINT')).code).toBe(0);
  });
});

await describeWithDebian('over mosquitto', MOSQUITTO, (programs) => {
  it('every verb works, with TLS and a password', async () => {
    const { url, broker } = await startMosquitto(programs, { secure: true });
    await gateway('gw-01', { messaging: { local: broker } });
    const { username, password, caPath, certPath, keyPath } = broker.credentials!;
    const address = [
      '--broker',
      url.replace('//', `//${username}@`),
      '--ca',
      caPath,
      '--cert',
      certPath,
      '--key',
      keyPath,
    ];
    await tryEveryVerb([...address, '--thing', 'gw-01'], { FILE_REPLICATOR_BROKER_PASSWORD: password });
  });

  it('a watcher finds every device, follows its events, and sees it stop', async () => {
    const { url, broker, client } = await startMosquitto(programs);
    const sections = { messaging: { local: broker }, heartbeat: { intervalSecs: 1 } };
    const rooted = {
      hierarchy: { levels: ['site', 'device'] },
      identity: { site: 'york' },
      topic: { includeRoot: true },
    };
    const [first, second] = await Promise.all([
      gateway('gw-01', sections),
      gateway('gw-02', { ...sections, ...rooted }),
    ]);
    const watcher = launch(['status', '--watch', '--broker', url]);
    await expect.poll(watcher.stdout).toMatch(/gw-01 +failing.*\n.*\nyork\/gw-02 +failing/);

    (await client()).pubsub.publish('ecv1/noise/FileReplicator/state', Buffer.from('{"status":'));
    writeTree(first.root, { 'b.csv': 'b' });
    renameSync(join(first.root, 'b.csv'), join(first.root, 'in/b.csv'));
    await second.product.stop();
    await expect.poll(watcher.stdout).toMatch(/york\/gw-02 +stopped.*\n.*\ngw-01 +failing.* just now/);
    expect(readTree(join(first.root, 'out'))['b.csv']).toBe('b');
    expect(watcher.output()).not.toContain('noise');
  });
});

it('a default state directory that cannot be made points to --state', async () => {
  const root = scratch();
  writeFileSync(join(root, 'file'), '');
  const { code, output } = await run(['copy', join(root, 'file'), join(root, 'out')], {
    XDG_STATE_HOME: join(root, 'file'),
  });
  expect([code, output]).toEqual([2, expect.stringMatching(/Cannot keep state in .* with --state\.$/)]);
});
