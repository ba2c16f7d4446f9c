/** Each test ends with the process that it began with: waiting on a device fails as soon as the product has ended. */
import { chmodSync, readdirSync, readFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { expect, it } from 'vitest';
import { askSocket } from '../../src/control/socket.ts';
import { describeWith } from '../support/debian-suite.ts';
import { startDevice, tryOnDevice, type Device } from '../support/device.ts';
import { run, waitFor } from '../support/processes.ts';
import { PRODUCT } from '../support/product.ts';
import { AS_COMPONENT, SEPARATE_USERS } from '../support/users.ts';

const filesOf = (count: number, name = 'file', size = 1) =>
  Object.fromEntries(Array.from({ length: count }, (_, n) => [`d${n % 3}/${name}-${n}`, `${n}\n`.repeat(size)]));
const FILES = filesOf(6, 'file', 5000);

/** Waits until a directory holds these files and nothing else, hidden or not. */
function holds(device: Device, directory: string, files: object) {
  return device.until(`${directory} held ${Object.keys(files).length} files`, () =>
    isDeepStrictEqual(device.read(directory), files),
  );
}

async function moved(device: Device, files: object) {
  await holds(device, 'in', {});
  expect(device.read('out')).toEqual(files);
}

const limitDescriptors = (pid: number, count: number) =>
  run(AS_COMPONENT, ['prlimit', `--pid=${pid}`, `--nofile=${count}:`]);

const archiving = (device: Device) =>
  device.instance({ completion: { onSuccess: 'archive', archiveDir: device.path('archive') } });
/** Reports a source that cannot be removed at the first failure. */
const impatient = { retry: { maxAttempts: 1, maxDelayMs: 300, baseDelayMs: 50 } };

await describeWith('a hostile device', 'a mount namespace', tryOnDevice('mount -t tmpfs x /mnt'), () => {
  it.concurrent('moves files while the state disk is full', async (test) => {
    const device = await startDevice(test);
    await device.mountDisk('state');
    device.start({ a: device.instance() });
    await device.says('is ready');
    const free = await device.fill('state');
    const files = filesOf(600, 'f'.repeat(200));
    device.drop(files);
    await device.says('The state database cannot grow');
    await moved(device, files);
    free();
    device.drop(FILES);
    await device.says('The state database has room again');
    await moved(device, { ...files, ...FILES });
  });

  it.concurrent(
    'frees a disk that the backlog and the state have filled together, after a restart too',
    async (test) => {
      const device = await startDevice(test);
      await device.mountDisk('state');
      await device.sh('mkdir state/in');
      const a = device.instance({ from: 'state/in' });
      const first = device.start({ a });
      await device.says('is ready');
      await first.stop('SIGKILL');
      const files = filesOf(300);
      device.drop(files, 'state/in');
      await device.fill('state');
      device.start({ a });
      await holds(device, 'state/in', {});
      expect(device.read('out')).toEqual(files);
    },
  );

  it.concurrent.for(['size=4m', 'nr_inodes=30'])(
    'waits for a state disk that is full at first, with no room in memory either (%s)',
    async (limit, test) => {
      const device = await startDevice(test);
      await device.sh(`mkdir state; mount -t tmpfs -o ${limit} x state; mount -t tmpfs -o ro x /dev/shm`);
      if (limit.startsWith('size')) await device.fill('state');
      else await device.sh('n=0; while touch state/.filler$n; do n=$((n+1)); done');
      device.drop(FILES);
      device.start({ a: device.instance() });
      await device.says('Waiting for');
      await device.sh('rm state/.filler*');
      await moved(device, FILES);
    },
  );

  it.concurrent('keeps every source while the destination is full', async (test) => {
    const device = await startDevice(test);
    await device.mountDisk('out');
    const free = await device.fill('out');
    device.drop(FILES);
    device.start({ a: device.instance() });
    await device.says('destination-unreachable');
    expect(device.read('in')).toEqual(FILES);
    free();
    await moved(device, FILES);
  });

  it.concurrent('keeps every source while the archive, on another file system, is full', async (test) => {
    const device = await startDevice(test);
    await device.mountDisk('archive');
    const free = await device.fill('archive');
    device.drop(FILES);
    device.start({ a: { ...archiving(device), ...impatient } });
    await device.says('file-cleanup-failed');
    expect((await device.status()).failed.items[0].lastError).toContain('ENOSPC');
    free();
    await moved(device, FILES);
    expect(device.read('archive')).toEqual(FILES);
  });

  it.concurrent('sends from a read-only ingress once, and removes the sources when it can', async (test) => {
    const device = await startDevice(test);
    await device.mountDisk('in');
    device.drop(FILES);
    await device.sh('mount -o remount,ro in');
    device.start({ a: device.instance(impatient) });
    await device.says('file-cleanup-failed');
    expect(device.read('in')).toEqual(FILES);
    await device.sh('mount -o remount,rw in');
    await moved(device, FILES);
  });

  it.concurrent('names what an ordinary user may not read, sends the rest, and the others later', async (test) => {
    const device = await startDevice(test);
    const closed = { secret: 'a', 'shut/file': 'b', 'blind/file': 'c' };
    device.drop({ ...FILES, ...closed });
    const modes = { secret: 0, shut: 0, blind: 0o440 };
    for (const [path, mode] of Object.entries(modes)) chmodSync(device.at(`in/${path}`), mode);
    // With no capabilities, root is bound by a file's mode like anyone.
    device.start({ a: device.instance() }, SEPARATE_USERS ? '' : 'setpriv --bounding-set=-all --inh-caps=-all');
    await holds(device, 'out', FILES);
    await device.until('it had tried every file', async () => (await device.status()).failed.count === 1);
    const { failed, lastScan } = await device.status();
    expect(failed.items).toMatchObject([{ path: 'secret', lastError: expect.stringContaining('EACCES') }]);
    expect(lastScan?.examples.map(({ path }) => path).sort()).toEqual(['blind/file', 'shut']);
    for (const path of Object.keys(modes)) chmodSync(device.at(`in/${path}`), 0o770);
    await moved(device, { ...FILES, ...closed });
  });

  it.concurrent.for(['out', 'archive'])(
    'puts no file on the bare mount point of %s, nor after a restart',
    async (disk, test) => {
      const device = await startDevice(test);
      await device.mountDisk('disk');
      await device.sh(`mkdir ${disk}; mount --bind disk ${disk}`);
      const first = device.start({ a: archiving(device) });
      const [before, after] = [filesOf(40, 'before'), filesOf(6, 'after')];
      device.drop(before);
      await device.until('the first file had arrived', () => readdirSync(device.at(disk)).length > 0);
      await device.sh(`umount -l ${disk}`);
      device.drop(after);
      await device.says('is not mounted');
      await first.stop();
      device.start({ a: archiving(device) });
      await device.says('is not mounted');
      expect(Object.keys(device.read(disk)).filter((path) => !path.includes('/.'))).toEqual([]);
      await device.sh(`mount --bind disk ${disk}`);
      await moved(device, { ...before, ...after });
      // A disk that goes between a copy's rename and its flush is like a power cut: the file is archived again.
      const isSecondCopy = ([path, content]: [string, string]) =>
        disk === 'archive' && path.endsWith('.1') && before[path.slice(0, -2)] === content;
      const archived = Object.entries(device.read('archive')).filter((file) => !isSecondCopy(file));
      expect(Object.fromEntries(archived)).toEqual({ ...before, ...after });
    },
  );

  it.concurrent('uses no huge pages, whatever the kernel prefers', async (test) => {
    const device = await startDevice(test);
    const product = device.start({ a: device.instance() });
    await device.says('is ready');
    expect(readFileSync(`/proc/${product.pid}/status`, 'utf8')).toMatch(/^THP_enabled:\s*0/m);
  });

  it.concurrent('loads code that it could not load while it had no descriptor to spare', async (test) => {
    const device = await startDevice(test);
    const product = device.start({ a: device.instance({ enabled: false }) });
    await device.says('is ready');
    const limit = (count: number) => limitDescriptors(product.pid, count);
    const open = () => readdirSync(`/proc/${product.pid}/fd`).map(Number);
    const idle = open();
    // Each of these is the first to need some code.
    for (const verb of ['get-status', 'list-jobs']) {
      await test.expect.poll(open).toEqual(idle);
      // The connection takes the only one that is free.
      await limit([...Array(1024).keys()].find((descriptor) => !idle.includes(descriptor))! + 1);
      expect(await askSocket(device.at('state'), verb, {})).toMatchObject({ ok: false });
      await limit(1024);
      expect(await askSocket(device.at('state'), verb, {})).toMatchObject({ ok: true });
    }
  });

  it.concurrent.for([0, 6])('outlasts having %i file descriptors to spare', async (spare, test) => {
    const device = await startDevice(test);
    const product = device.start({ a: archiving(device) });
    await device.says('is ready');
    const limit = (count: number) => limitDescriptors(product.pid, count);
    await limit(spare && readdirSync(`/proc/${product.pid}/fd`).length + spare);
    const files = filesOf(60);
    device.drop(files);
    await device.says('EMFILE');
    if (spare === 0) await limit(1024);
    await moved(device, files);
    expect(device.read('archive')).toEqual(files);
  });
});

const INOTIFY = '/proc/sys/user/max_inotify';

await describeWith('inotify', 'a user namespace', tryOnDevice(`echo 1 > ${INOTIFY}_watches`, true), () => {
  it.concurrent.for([
    ['watches', 1],
    ['instances', 0],
  ])('with too few %s leaves files to scans, until there are enough', async ([what, few], test) => {
    const device = await startDevice(test, { ownUsers: true });
    await device.sh(`echo ${few} > ${INOTIFY}_${what}; mkdir in/d0 in/d1 in/d2`);
    const product = device.start({ a: device.instance() });
    await device.says('Cannot watch');
    device.drop(FILES);
    await moved(device, FILES);
    await device.sh(`echo 100 > ${INOTIFY}_${what}`);
    const watches = () => run('sh', ['-c', `cat /proc/${product.pid}/fdinfo/* | grep -c ^inotify || true`]);
    await device.until('every directory was watched', async () => Number((await watches()).stdout) >= 4);
  });
});

/** A FUSE mount with no server behind it: every call on it hangs until its descriptor is closed. */
const deadShare = (path: string) =>
  `exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0,allow_other x ${path}`;

await describeWith('a share that does not answer', 'FUSE', tryOnDevice(deadShare('/mnt')), () => {
  it.concurrent.for(['in mid-run', 'from the start'])('%s holds up only its own instance', async (when, test) => {
    const device = await startDevice(test);
    await device.sh('mkdir a-in a-out b-in b-archive c-in');
    const archive = { onSuccess: 'archive', archiveDir: device.path('b-archive') };
    const instances = {
      a: device.instance({ from: 'a-in', to: 'a-out' }),
      b: device.instance({ from: 'b-in', to: 'b-out', completion: archive, ...impatient }),
      c: device.instance({ from: 'c-in', to: 'c-out', ingress: { rescanSecs: 3600 } }),
      healthy: device.instance(),
    };
    if (when === 'in mid-run') {
      device.start(instances);
      // A call that is under way when a share dies does block. Once the second has gone, the first scans are over.
      for (const early of [filesOf(1), filesOf(1)]) {
        device.drop(early, 'c-in');
        await holds(device, 'c-in', {});
      }
      await device.sh('rm -r c-out/*');
    }
    const dead = ['a-out', 'b-archive', 'c-in'].map(device.path);
    const shares = dead.map((path) => device.background(`${deadShare(path)}; echo mounted; exec sleep 600`));
    for (const share of shares) await waitFor(share, 'it was mounted', () => share.stdout() !== '');
    if (when === 'from the start') device.start(instances);
    const check = device.background('exec "$@"', [PRODUCT, 'check', '-c', 'config.json', '--state', 'state']);
    // The product keeps the mount table for a moment. A real share is not dead as it is mounted, and `check` outlasts that.
    await test.expect.poll(check.stdout).toContain('4 instances, 3 problems');
    for (const ingress of ['a-in', 'b-in']) device.drop(FILES, ingress);
    for (const path of dead) await device.says(`${path} does not answer`);
    // More than there are threads: any that went on to the share would keep one.
    for (let count = 0; count < 10; count++) {
      const refused = { error: { message: expect.stringContaining('does not answer') } };
      expect(await askSocket(device.at('state'), 'list-files', { instance: 'c' })).toMatchObject(refused);
    }
    device.drop(FILES);
    await moved(device, FILES);

    await device.sh(`umount -l -c ${dead.join(' ')}`);
    for (const share of shares) await share.stop();
    device.drop(FILES, 'c-in');
    for (const ingress of ['a-in', 'b-in', 'c-in']) await holds(device, ingress, {});
    for (const directory of ['a-out', 'b-out', 'b-archive', 'c-out']) await holds(device, directory, FILES);
  });
});
