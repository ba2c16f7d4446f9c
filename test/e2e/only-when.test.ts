import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, it, type TestContext } from 'vitest';
import { askSocket } from '../../src/control/socket.ts';
import { describeWith, describeWithDebian } from '../support/debian-suite.ts';
import { debian } from '../support/debian.ts';
import { startDevice, tryOnDevice } from '../support/device.ts';
import { waitFor } from '../support/processes.ts';
import { PRODUCT, runArguments } from '../support/product.ts';
import { expectValidStatus } from '../support/schemas.ts';
import { listTree } from '../support/scratch.ts';

const LARGE = '0123456789'.repeat(400_000);
const SLOW = { limits: { maxBandwidth: '1MB/s' }, retry: { maxAttempts: 1 } };

async function setUp(context: TestContext, { schedule = {}, onlyWhen, ...rest }: Record<string, object> = {}) {
  const device = await startDevice(context, { ownNetwork: true });
  const flag = device.path('flags/unmetered');
  await device.sh('mkdir flags');
  const a = device.instance({ schedule: { ...schedule, onlyWhen: onlyWhen ?? { fileExists: flag } }, ...rest });
  const configured = runArguments(device.path(''), { component: { instances: { a } } }).slice(1);
  const bytesDone = async () => (await device.status()).inProgress[0]?.bytesDone ?? 0;
  return {
    ...device,
    flag,
    configured,
    bytesDone,
    meet: () => writeFileSync(flag, ''),
    unmeet: () => rmSync(flag),
    async start() {
      const product = device.start({ a });
      await device.says('is ready');
      return product;
    },
    async run(...args: string[]) {
      const command = device.background('exec "$@"', [PRODUCT, ...args]);
      return { code: (await command.exited).code, output: command.output().replace(/\s+/g, ' ') };
    },
    ask: (verb: string, args: object) => askSocket(device.at('state'), verb, { instance: 'a', ...args }),
    waitsFor: (text: string) =>
      device.until(`it waited for ${text}`, async () => !!(await device.status()).schedule.waitingFor?.includes(text)),
    queued: (count: number) =>
      device.until(`${count} were queued`, async () => {
        const { awaiting, inProgress } = await device.status();
        return awaiting.count === count && inProgress.length === 0;
      }),
    arrived: (name: string) => device.until(`${name} arrived`, () => !listTree(device.at('in')).includes(name)),
    underWay: () => device.until('a third was sent', async () => (await bytesDone()) > LARGE.length / 3),
    /** Waits until nothing runs, and gives how much the destination has kept. */
    async paused() {
      await device.until('nothing ran', async () => (await device.status()).inProgress.length === 0);
      expect(listTree(device.at('out'))).not.toContain('large');
      const sizes = listTree(device.at('out')).map((name) => statSync(device.at(`out/${name}`)).size);
      return Math.max(...sizes);
    },
    async resumesFrom(kept: number) {
      await device.until('it ran again', async () => (await device.status()).inProgress.length === 1);
      await device.until('it moved', async () => (await bytesDone()) > 0);
      expect(await bytesDone()).toBeGreaterThan(kept / 2);
      await device.until('it arrived', async () => (await device.status()).replicated.count === 1);
      expect(device.read('out').large === LARGE).toBe(true);
    },
  };
}

describe.concurrent('deactivate', () => {
  it('pauses a transfer, even under finishCurrent, and activate resumes it', async (context) => {
    const schedule = { open: '* * * * *', durationMins: 5, onWindowClose: 'finishCurrent' };
    const device = await setUp(context, { ...SLOW, schedule, onlyWhen: {} });
    device.drop({ large: LARGE });
    await device.start();
    await device.underWay();
    await device.ask('set-activation', { active: false });
    const kept = await device.paused();
    await device.ask('set-activation', { active: true });
    await device.resumesFrom(kept);
  });

  it('pauses a job with ignoreWindow, which an unmet condition does not', async (context) => {
    const device = await setUp(context, { ...SLOW, ingress: { readiness: { strategy: 'request' } } });
    device.drop({ large: LARGE });
    device.meet();
    await device.start();
    await device.ask('request-upload', { path: 'large', ignoreWindow: true });
    await device.until('it moved', async () => (await device.bytesDone()) > 0);
    device.unmeet();
    await device.waitsFor('to exist');
    await device.underWay();
    await device.ask('set-activation', { active: false });
    const kept = await device.paused();
    await device.ask('set-activation', { active: true });
    await device.resumesFrom(kept);
  });
});

describe.concurrent('onlyWhen.fileExists', () => {
  it('pauses and resumes a transfer, and says so once for each change', async (context) => {
    const device = await setUp(context, SLOW);
    device.drop({ large: LARGE });
    const product = await device.start();
    await device.queued(1);
    const waitingFor = `${device.flag} to exist`;
    expect((await device.status()).schedule).toEqual({ mode: 'immediate', open: false, waitingFor });
    expectValidStatus(await device.status());
    expect((await device.run('status', '--state', 'state')).output).toContain(`a: waiting for ${waitingFor}`);
    device.meet();
    await device.underWay();
    device.unmeet();
    const kept = await device.paused();
    device.meet();
    await device.resumesFrom(kept);
    expect(product.output().match(/paused, waiting|no longer/g)).toHaveLength(4);
  });

  it('makes up a cron fire once it is met', async (context) => {
    const fire = new Date(Date.now() + 8000);
    const device = await setUp(context, {
      schedule: { expression: `${fire.getUTCSeconds()} ${fire.getUTCMinutes()} * * * *` },
    });
    device.drop({ a: 'a' });
    await device.start();
    await delay(fire.getTime() + 1000 - Date.now());
    await device.queued(1);
    device.meet();
    await device.arrived('a');
  });

  it('yields to a trigger with ignoreWindow, unless that came while it was met', async (context) => {
    const device = await setUp(context, SLOW);
    device.drop({ large: LARGE });
    device.meet();
    await device.start();
    await device.ask('trigger', { ignoreWindow: true });
    await device.underWay();
    device.unmeet();
    const kept = await device.paused();
    await device.ask('trigger', { ignoreWindow: true });
    await device.resumesFrom(kept);
  });

  it('holds for a single pass, and shows in check', async (context) => {
    const device = await setUp(context, { completion: { onSuccess: 'keep' } });
    const said = (code: number, text: string) => ({ code, output: expect.stringContaining(text) });
    const waiting = `waiting for ${device.flag} to exist`;
    device.drop({ a: 'a' });
    expect(await device.run('check', ...device.configured)).toEqual(said(0, `onlyWhen ${waiting}`));
    expect(await device.run('run', '--once', ...device.configured)).toEqual(said(1, `Not replicated: ${waiting}`));
    device.meet();
    expect(await device.run('check', ...device.configured)).toEqual(said(0, 'onlyWhen met now'));
    expect(await device.run('run', '--once', ...device.configured)).toEqual(said(0, 'Sent 1 file'));
  });

  it('is not met by a path that cannot be looked up', async (context) => {
    const device = await setUp(context);
    await device.sh('ln -s unmetered flags/unmetered');
    await device.start();
    await device.waitsFor('ELOOP');
  });
});

it.concurrent.for([
  [{ fileExists: 'flag' }, 'onlyWhen.fileExists must be an absolute path'],
  [{ interface: 'wlan{0' }, 'has an unclosed {'],
  [{ interface: [] }, 'onlyWhen.interface'],
] as const)('refuses onlyWhen: %j', async ([onlyWhen, reason], context) => {
  const device = await setUp(context, { onlyWhen });
  expect(await device.run('check', ...device.configured)).toEqual({ code: 2, output: expect.stringContaining(reason) });
});

const fuse = tryOnDevice(': <> /dev/fuse').then(() => debian(['bindfs']));

await describeWith('onlyWhen.fileExists on a share', "FUSE and Debian's bindfs", fuse, (programs) => {
  it('is not met while the share hangs', async (context) => {
    const device = await setUp(context);
    await device.sh('mkdir disk; touch disk/unmetered');
    const server = device.background('export LD_LIBRARY_PATH=$1; exec "$2" -f disk flags', [
      programs.env.LD_LIBRARY_PATH,
      programs.program('bindfs'),
    ]);
    const mounts = () => readFileSync(`/proc/${server.pid}/mountinfo`, 'utf8');
    await waitFor(server, 'the share was mounted', () => mounts().includes(device.path('flags')));
    await device.start();
    process.kill(server.pid, 'SIGSTOP');
    await device.waitsFor('does not answer');
    device.drop({ a: 'a' });
    await device.queued(1);
    process.kill(server.pid, 'SIGCONT');
    await device.arrived('a');
  });
});

await describeWithDebian('onlyWhen.interface', ['iproute2'], (programs) => {
  it('follows the default routes of lowest metric, in both families', async (context) => {
    const device = await setUp(context, { onlyWhen: { interface: ['eth0', 'wlan*'] } });
    const ip = (...commands: string[]) =>
      device.sh(
        commands
          .map((each) => `LD_LIBRARY_PATH=${programs.env.LD_LIBRARY_PATH} ${programs.program('ip')} ${each}`)
          .join(';'),
      );
    const sends = async (name: string) => {
      device.drop({ [name]: name });
      await device.arrived(name);
    };
    await ip('link add name wlan0 type veth peer name wwan0', 'link set wlan0 up', 'link set wwan0 up');
    await device.start();
    await device.waitsFor('the default route to be on eth0 or wlan* (there is none)');
    await ip('route add default dev wwan0 metric 700', 'route add 0.0.0.0/1 dev wlan0');
    await device.waitsFor('IPv4 goes by wwan0');
    device.drop({ held: 'held' });
    await device.queued(1);
    await ip('route add default dev wlan0 metric 90');
    await device.arrived('held');
    await ip('-6 route add default dev wwan0 metric 256');
    await device.waitsFor('IPv6 goes by wwan0');
    await ip('-6 route add default dev wlan0 metric 255');
    await sends('both');
    await ip('route del default dev wlan0');
    await device.waitsFor('IPv4 goes by wwan0');
    await ip('route del default dev wwan0', 'route add unreachable default', 'route add blackhole default metric 1');
    await sends('IPv6 alone');
  });
});
