/** The producer is another user, whose open files the component cannot see. */
import { spawn } from 'node:child_process';
import * as fs from 'node:fs';
import koffi from 'koffi';
import { describe, expect, it, type TestContext } from 'vitest';
import { startDevice } from '../support/device.ts';
import { COMPONENT_UID, PRODUCER_UID, SEPARATE_USERS, share, SHARED_GID } from '../support/users.ts';
import { listTree } from '../support/scratch.ts';

const DAY_AGO = () => Date.now() / 1000 - 86_400;

async function setUp(context: TestContext, { ingress = {}, completion = {} } = {}, disk?: string) {
  const device = await startDevice(context);
  if (disk) await device.mountDisk('in', disk);
  const a = device.instance({
    ingress: { readiness: { strategy: 'stability', quietSecs: 0.1 }, ...ingress },
    completion: { onSuccess: 'delete', ...completion },
  });
  const notices = async () => (await device.status()).notices ?? [];
  return {
    ...device,
    notices,
    async start() {
      const product = device.start({ a });
      await device.says('is ready');
      return product;
    },
    noticed: (reason: string, example: string) =>
      device.until(`${example} was ${reason}`, async () =>
        (await notices()).some((notice) => notice.reason === reason && notice.example === example),
      ),
    freed: () => device.until('the ingress was empty', () => listTree(device.at('in')).length === 0),
  };
}

/** Makes a file of four bytes, which only its map keeps open. */
function mapAndClose(path: string) {
  const libc = koffi.load(null);
  const descriptor = fs.openSync(path, 'w+');
  fs.fchownSync(descriptor, PRODUCER_UID, SHARED_GID);
  fs.ftruncateSync(descriptor, 4);
  const map = libc.func('void *mmap(void *, size_t, int, int, int, long)')(null, 4, 3, 1, descriptor, 0);
  fs.closeSync(descriptor);
  return {
    write: (text: string) => libc.func('void *memcpy(void *, const void *, size_t)')(map, Buffer.from(text), 4),
    end: () => libc.func('int munmap(void *, size_t)')(map, 4),
  };
}

describe.runIf(SEPARATE_USERS).concurrent('on overlayfs', () => {
  async function onOverlay(context: TestContext, ingress = {}) {
    const device = await setUp(context, { ingress });
    await device.sh('mkdir lower upper work; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work x in');
    share(device.at('in'));
    await device.start();
    return device;
  }

  it("the component's own file waits while it is mapped, and is then freed", async (context) => {
    const device = await onOverlay(context);
    const python = `import ctypes, os, sys
file = os.open('in/samples', os.O_RDWR | os.O_CREAT)
os.ftruncate(file, 4)
mmap = ctypes.CDLL(None).mmap
mmap.restype = ctypes.c_void_p
at = mmap(None, 4, 3, 1, file, 0)
os.close(file)
ctypes.memmove(at, sys.stdin.buffer.read(), 4)`;
    const producer = spawn('python3', ['-c', python], { cwd: device.at(''), uid: COMPONENT_UID, gid: SHARED_GID });
    context.onTestFinished(() => void producer.kill());
    await device.noticed('open', 'samples');
    producer.stdin.end('last');
    await device.freed();
    expect(device.read('out')).toEqual({ samples: 'last' });
  });

  it.for([
    ['file', {}],
    ['unit', { readiness: { strategy: 'directory', quietSecs: 0.1 } }],
  ] as const)("another user's mapped %s stays, and is sent again when it is written", async ([, ingress], context) => {
    const device = await onOverlay(context, ingress);
    fs.mkdirSync(device.at('in/run'));
    const map = mapAndClose(device.at('in/run/samples'));
    map.write('some');
    await device.until('it was held', async () =>
      (await device.notices()).some(({ reason }) => reason === 'unseenWriter'),
    );
    map.write('last');
    map.end();
    await device.until('it was sent again', () => Object.values(device.read('out')).includes('last'));
  });
});

describe.runIf(SEPARATE_USERS).concurrent("another user's file", () => {
  it('is freed within seconds of its close, also after a rename or in a new folder', async (context) => {
    const device = await setUp(context);
    await device.start();
    await device.producer('mkdir in/run.tmp; echo 1 > in/a; echo 2 > in/b.tmp; mv in/b.tmp in/b').exited;
    // Events are read in order, so the folder is watched by the time these files have gone.
    await device.freed();
    await device.producer('echo 3 > in/run.tmp/c; mv in/run.tmp in/run').exited;
    await device.freed();
    expect(device.read('out')).toEqual({ a: '1\n', b: '2\n', 'run/c': '3\n' });
  });

  it('is freed although its mtime was set after its close', async (context) => {
    const device = await setUp(context);
    await device.start();
    await device.producer('echo 1 > in/a; touch -hm -d "1 minute ago" in/a').exited;
    await device.freed();
    expect(device.read('out')).toEqual({ a: '1\n' });
  });

  it('is not sent while a buffered writer has written nothing yet', async (context) => {
    const device = await setUp(context);
    await device.start();
    const descriptor = fs.openSync(device.at('in/rows.csv'), 'w');
    await device.noticed('open', 'rows.csv');
    fs.writeSync(descriptor, 'all rows');
    fs.closeSync(descriptor);
    await device.freed();
    expect(device.read('out')).toEqual({ 'rows.csv': 'all rows' });
  });

  it('is not sent while it is mapped, though its descriptor is closed', async (context) => {
    const device = await setUp(context);
    await device.start();
    const map = mapAndClose(device.at('in/samples'));
    await device.noticed('open', 'samples');
    map.write('last');
    map.end();
    await device.freed();
    expect(device.read('out')).toEqual({ samples: 'last' });
  });

  it('stays when it is opened again, before anything more is written', async (context) => {
    const device = await setUp(context);
    await device.start();
    fs.writeFileSync(device.at('in/log'), 'one');
    const descriptor = fs.openSync(device.at('in/log'), 'a');
    await device.noticed('stillOpen', 'log');
    fs.writeSync(descriptor, 'two');
    fs.closeSync(descriptor);
    await device.freed();
    expect(device.read('out')).toEqual({ log: 'onetwo' });
  });

  it('stays when two opens were reported as one, and the second is then written', async (context) => {
    const device = await setUp(context);
    const product = await device.start();
    process.kill(product.pid, 'SIGSTOP');
    const [first, second] = [fs.openSync(device.at('in/log'), 'a'), fs.openSync(device.at('in/log'), 'a')];
    fs.closeSync(first);
    fs.writeSync(second, 'one');
    process.kill(product.pid, 'SIGCONT');
    await device.noticed('stillOpen', 'log');
    fs.writeSync(second, 'two');
    fs.closeSync(second);
    await device.freed();
    expect(Object.values(device.read('out'))).toContain('onetwo');
  });

  it('is freed from a folder that was private at first, and from a hidden one that was there', async (context) => {
    const device = await setUp(context);
    await device.producer('mkdir in/.staging').exited;
    await device.start();
    await device.producer('mkdir -m 700 in/day').exited;
    await device.status();
    await device.producer('chmod 775 in/day').exited;
    await device.status();
    await device.producer('echo 1 > in/day/a; echo 2 > in/.staging/b; mv in/.staging/b in/b').exited;
    await device.freed();
    expect(device.read('out')).toEqual({ 'day/a': '1\n', b: '2\n' });
  });

  it('that was open before the start is sent and left, until its writer closes it', async (context) => {
    const device = await setUp(context);
    const descriptor = fs.openSync(device.at('in/log'), 'w');
    fs.writeSync(descriptor, 'one');
    await device.start();
    await device.noticed('unseenWriter', 'log');
    await device.says('log: sent, but left in place');
    expect([device.read('in'), device.read('out')]).toEqual([{ log: 'one' }, { log: 'one' }]);
    expect((await device.status()).replicated.count).toBe(1);
    fs.closeSync(descriptor);
    await device.freed();
    expect((await device.status()).replicated.count).toBe(1);
  });

  it('that nobody was seen to close goes a day after its last write', async (context) => {
    const device = await setUp(context);
    device.drop({ old: 'old', soon: 'soon', young: 'young' });
    fs.utimesSync(device.at('in/old'), 1, DAY_AGO() - 60);
    fs.utimesSync(device.at('in/soon'), 1, DAY_AGO() + 3);
    await device.start();
    await device.until('two had gone', () => listTree(device.at('in')).length === 1);
    await device.until('all were sent', async () => (await device.status()).replicated.count === 3);
    expect([device.read('in'), device.read('out')]).toEqual([
      { young: 'young' },
      { old: 'old', soon: 'soon', young: 'young' },
    ]);
  });

  it('that nobody was seen to close goes when the disk runs low, unless it was seen written', async (context) => {
    const device = await setUp(context, {}, '8m');
    device.drop({ quiet: 'quiet', live: '' });
    const descriptor = fs.openSync(device.at('in/live'), 'a');
    context.onTestFinished(() => fs.closeSync(descriptor));
    await device.start();
    fs.writeSync(descriptor, 'row');
    await device.noticed('unseenWriter', 'quiet');
    await device.noticed('stillOpen', 'live');
    await device.fill('in');
    await device.noticed('diskFull', device.path('in'));
    await device.until('it had gone', () => !fs.existsSync(device.at('in/quiet')));
    expect(fs.readFileSync(device.at('in/live'), 'utf8')).toBe('row');
  });

  it.for(['SIGTERM', 'SIGKILL'] as const)('is remembered as closed through %s', async (signal, context) => {
    const device = await setUp(context, { ingress: { readiness: { quietSecs: signal === 'SIGTERM' ? 3 : 0.1 } } });
    const product = await device.start();
    fs.chmodSync(device.at('out'), 0o555);
    await device.producer('echo 1 > in/b').exited;
    if (signal === 'SIGKILL') await device.says('destination-unreachable');
    await product.stop(signal);
    fs.chmodSync(device.at('out'), 0o755);
    await device.start();
    await device.freed();
    expect(device.read('out')).toEqual({ b: '1\n' });
  });

  it('is left in place when the event of its close was lost', async (context) => {
    const device = await setUp(context, { ingress: { exclude: ['noise*'] } });
    const product = await device.start();
    const limit = Number(fs.readFileSync('/proc/sys/fs/inotify/max_queued_events', 'utf8'));
    fs.writeFileSync(device.at('in/noise'), '');
    process.kill(product.pid, 'SIGSTOP');
    fs.writeFileSync(device.at('in/log'), 'one');
    for (let events = 0; events < limit; events += 2) fs.closeSync(fs.openSync(device.at('in/noise'), 'r'));
    fs.writeFileSync(device.at('in/unheard'), 'one');
    const descriptor = fs.openSync(device.at('in/log'), 'a');
    fs.writeSync(descriptor, 'two');
    context.onTestFinished(() => fs.closeSync(descriptor));
    process.kill(product.pid, 'SIGCONT');
    await device.until('both were left', async () => (await device.notices())[0]?.count === 2);
    expect(device.read('in')).toEqual({ log: 'onetwo', unheard: 'one', noise: '' });
  });

  it.for(['rename', 'marker'])('needs no close under %s', async (strategy, context) => {
    const device = await setUp(context, { ingress: { readiness: { strategy }, include: ['a'] } });
    device.drop(strategy === 'marker' ? { a: 'a', 'a.done': '' } : { a: 'a' });
    await device.start();
    await device.freed();
    expect(device.read('out')).toEqual({ a: 'a' });
  });
});
