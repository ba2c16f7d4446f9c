import { readdirSync, rmSync, statSync, truncateSync, writeFileSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Fault, type Upload } from '../../src/engine/destination.ts';
import { Budget } from '../../src/engine/limits/budget.ts';
import { gate, noise, rig, tapWire, untilAborted, verbsOf } from '../support/rig.ts';
import { bucket, ONE_FILE } from '../support/s3/egress.ts';
import { startS3 } from '../support/s3/server.ts';
import { listTree, readTree } from '../support/scratch.ts';
import { startWebDav } from '../support/web-dav.ts';

const MiB = 2 ** 20;
const NIGHT = { mode: 'window', open: 'between 10pm and 6am' };

/** Steps the wall clock, which then runs on. Timers and the monotonic clock are left alone. */
function wallClock(start: string) {
  let offset = 0;
  const spy = vi.spyOn(Date, 'now').mockImplementation(() => Math.floor(offset + performance.now()));
  onTestFinished(() => spy.mockRestore());
  const stepTo = (time: string) => void (offset = Date.parse(time) - performance.now());
  stepTo(start);
  return stepTo;
}

type Rig = ReturnType<typeof rig>;

const awaiting = (component: Rig, count: number) =>
  expect.poll(() => component.status().awaiting.files).toHaveLength(count);
const startedPaths = (component: Rig) => component.eventsOf('replication-started').map(({ context }) => context.path);
const scheduleEvents = ({ events }: Rig) =>
  events.map(({ type }) => type).filter((type) => /^(sched|window)/.test(type));

describe('a window', () => {
  it('holds files until it opens, and notices a step of the clock', async () => {
    const stepTo = wallClock('2027-03-01T12:00:00Z');
    const component = rig({ schedule: NIGHT });
    component.drop({ a: 'a' });
    await awaiting(await component.start(), 1);
    expect(component.status().schedule).toEqual({ mode: 'window', open: false, nextAt: '2027-03-01T22:00:00.000Z' });
    stepTo('2027-03-01T23:00:00Z');
    await component.drained();
    stepTo('2027-03-01T12:00:00Z');
    await expect.poll(() => scheduleEvents(component)).toEqual(['window-opened', 'window-closed', 'schedule-complete']);
  });

  it('that a trigger overrides lets no file go that comes just after the scan', async () => {
    const stepTo = wallClock('2027-03-01T12:00:00Z');
    const component = await rig({ schedule: NIGHT }).start();
    const instance = component.running();
    await instance.scan();
    await component.drained();
    instance.trigger({ ignoreWindow: true });
    await instance.scan();
    stepTo('2027-03-01T12:01:00Z');
    component.drop({ late: 'late' });
    await instance.scan();
    await awaiting(component, 1);
    await expect.poll(() => component.status().schedule.open).toBe(false);
    expect(startedPaths(component)).toEqual([]);
  });

  it('pauses a multipart upload, which resumes without resending a part or spending an attempt', async () => {
    const stepTo = wallClock('2027-03-01T05:59:00Z');
    const s3 = await startS3();
    onTestFinished(s3.stop);
    const multipart = { thresholdBytes: 5 * MiB, partSizeBytes: 5 * MiB, maxConcurrentParts: 1 };
    const egress = [{ type: 's3', bucket: s3.bucket, endpointUrl: s3.url, multipart }];
    const component = rig({ schedule: NIGHT, egress, retry: { maxAttempts: 1 } });
    const content = noise(17 * MiB);
    s3.inject({ operation: 'UploadPart', partNumber: 3, hold: true });
    component.drop({ large: content });
    await component.start();
    const parts = () => s3.requestsFor('UploadPart').map(({ partNumber }) => partNumber);
    await expect.poll(parts).toContain(3);

    stepTo('2027-03-01T06:00:00Z');
    await expect.poll(component.status).toMatchObject({ inProgress: [], awaiting: { count: 1 }, failed: { count: 0 } });
    const before = parts().length;
    stepTo('2027-03-01T22:00:00Z');
    await component.drained();
    expect(parts().slice(before)).toEqual([3, 4]);
    expect(s3.objects.get('large')!.body.equals(content)).toBe(true);
    expect(component.eventsOf('replication-started').map(({ context }) => context.attempt)).toEqual([1, 1]);
  });

  it('under finishCurrent lets a running file finish, and starts no other', async () => {
    const stepTo = wallClock('2027-03-01T05:59:00Z');
    const component = rig({
      schedule: { ...NIGHT, onWindowClose: 'finishCurrent' },
      limits: { maxConcurrentFiles: 1 },
    });
    const wire = gate();
    tapWire().tap = () => wire.opened;
    component.drop({ a: 'a', b: 'b' });
    await component.start();
    await expect.poll(() => startedPaths(component)).toHaveLength(1);
    stepTo('2027-03-01T06:00:00Z');
    await expect.poll(() => scheduleEvents(component)).toContain('window-closed');
    wire.open();
    await component.replicated(1);
    expect(startedPaths(component)).toHaveLength(1);
  });

  it('yields to a trigger only with ignoreWindow, and only for the files then ready', async () => {
    wallClock('2027-03-01T12:00:00Z');
    const component = rig({ schedule: NIGHT });
    component.drop({ a: 'a' });
    await awaiting(await component.start(), 1);
    await verbsOf(component)('trigger');
    await component.running().scan();
    expect(component.status()).toMatchObject({ schedule: { open: false }, awaiting: { count: 1 } });
    await verbsOf(component)('trigger', { ignoreWindow: true });
    await component.replicated(1);
    await expect.poll(() => component.status().schedule.open).toBe(false);
    component.drop({ b: 'b' });
    await awaiting(component, 1);
  });

  it('as it closes pauses the files that came after a trigger with ignoreWindow', async () => {
    const stepTo = wallClock('2027-03-01T05:00:00Z');
    const component = rig({ schedule: NIGHT });
    tapWire().tap = (_, { signal }) => untilAborted(signal);
    component.drop({ early: 'early' });
    await component.start();
    await expect.poll(() => startedPaths(component)).toEqual(['early']);
    const scans = vi.spyOn(component.running(), 'scan');
    await verbsOf(component)('trigger', { ignoreWindow: true });
    await scans.mock.results[0]!.value;
    stepTo('2027-03-01T05:30:00Z');
    component.drop({ late: 'late' });
    await expect.poll(() => startedPaths(component)).toEqual(['early', 'late']);
    stepTo('2027-03-01T06:00:00Z');
    await expect.poll(() => component.status().inProgress).toMatchObject([{ path: 'early' }]);
  });

  it('that cannot be honoured disables its instance, with the reason', async () => {
    const component = await rig({ schedule: { mode: 'window', open: '0 22 * *', durationMins: 5 } }).start();
    expect(component.component().supervisor.disabled).toMatchObject([
      { id: 'a', reason: expect.stringMatching(/field/) },
    ]);
  });
});

describe('a window that closes', () => {
  const CHUNK = 64 * 1024;
  const content = noise(16 * CHUNK);
  const inChunks = { chunkBytes: CHUNK };

  /** Sends one file. The wire is held after `wire.holdAt` bytes, until the window has closed. */
  async function sending(egress: object | undefined, holdAt: number, rest: object = {}) {
    // S3 refuses a request that was signed a quarter of an hour ago.
    const stepTo = wallClock('2027-03-01T05:55:00Z');
    const component = rig({ schedule: NIGHT, ...(egress && { egress: [egress] }), ...rest });
    const wire = Object.assign(tapWire(), { holdAt });
    let door = gate();
    let held = false;
    const hold = ({ signal }: Upload) => {
      if (wire.bytes < wire.holdAt) return undefined;
      held = true;
      return Promise.race([door.opened, untilAborted(signal)]);
    };
    wire.tap = (_, upload) => hold(upload);
    wire.tapReadBack = hold;
    component.drop({ a: content });
    await component.start();
    return Object.assign(component, {
      wire,
      async close() {
        await expect.poll(() => held).toBe(true);
        const closings = component.eventsOf('window-closed').length;
        stepTo('2027-03-01T06:00:00Z');
        await expect.poll(() => component.eventsOf('window-closed')).toHaveLength(closings + 1);
        door.open();
        await expect.poll(() => component.status().inProgress).toEqual([]);
      },
      reopen(after: number) {
        [door, held, wire.bytes, wire.holdAt] = [gate(), false, 0, after];
        stepTo('2027-03-01T05:55:00Z');
      },
    });
  }

  async function web(egress: object, takesRanges = true) {
    const server = await startWebDav(takesRanges);
    return { files: server.files, egress: { type: 'http', url: server.url, ...egress } };
  }

  it.each([
    ['is told not to resume', { resumable: false, ...inChunks }, true],
    ['refuses ranges', inChunks, false],
  ])('lets a file finish if the web server %s', async (_, keys, takesRanges) => {
    const { egress, files } = await web(keys, takesRanges);
    const component = await sending(egress, 0);
    await component.close();
    await component.replicated(1);
    expect([files.get('/a')!.equals(content), component.wire.bytes]).toEqual([true, content.length]);
  });

  it('lets a file below the multipart threshold finish', async () => {
    const s3 = await startS3();
    onTestFinished(s3.stop);
    const component = await sending({ type: 's3', bucket: s3.bucket, endpointUrl: s3.url }, 0);
    await component.close();
    await component.replicated(1);
  });

  it('lets the read-back after the last chunk finish', async () => {
    const { egress } = await web(inChunks);
    const component = await sending(egress, content.length);
    await component.close();
    await component.replicated(1);
  });

  it('pauses a local copy in the middle of a chunk, and keeps what was written', async () => {
    const component = await sending(undefined, 1, { limits: { maxBandwidth: '2MB/s' } });
    await component.close();
    expect(component.wire.bytes).toBeLessThan(content.length);
    expect(component.wire.acknowledged).toBe(component.wire.bytes);
  });

  it('pauses chunks at once, but not twice in a row before the first is acknowledged', async () => {
    const component = await sending((await web(inChunks)).egress, 0);
    await component.close();
    expect([component.wire.bytes, component.wire.acknowledged]).toEqual([0, 0]);
    for (const acknowledged of [CHUNK, 2 * CHUNK]) {
      component.reopen(0);
      await component.close();
      expect(component.wire.acknowledged).toBe(acknowledged);
    }
    component.reopen(CHUNK);
    await component.close();
    expect(component.wire.bytes).toBe(CHUNK);
  });

  it('lets a file finish on a server that keeps dropping its part', async () => {
    const { egress, files } = await web(inChunks);
    const component = await sending(egress, 2 * CHUNK);
    await component.close();
    for (const replicated of [0, 1]) {
      files.clear();
      component.reopen(2 * CHUNK);
      await component.close();
      await component.replicated(replicated);
    }
  });
});

describe('a file that goes to a bucket in one request', () => {
  it.each([
    ['a window closes', 15 * MiB, 'is cut'],
    ['a window closes', 4 * MiB, 'finishes'],
    ['it is deactivated', 4 * MiB, 'is cut'],
    ['it is deactivated', 200_000, 'finishes'],
  ])('when %s with %i bytes left %s, and is never cut twice in a row', async (cause, size, outcome) => {
    const stepTo = wallClock('2027-03-01T05:55:00Z');
    const component = rig({ schedule: NIGHT, egress: [await bucket()] });
    const wire = tapWire();
    const setOpen = async (open: boolean) => {
      if (cause === 'a window closes') stepTo(open ? '2027-03-01T05:55:00Z' : '2027-03-01T06:00:00Z');
      else await component.running().setActivation(open, false);
      await expect.poll(() => component.status().schedule.open).toBe(open);
    };
    async function pauseAtFirstByte() {
      const door = gate();
      let held = false;
      wire.tap = (_, { signal }) => ((held = true), Promise.race([door.opened, untilAborted(signal)]));
      await setOpen(true);
      await expect.poll(() => held).toBe(true);
      await setOpen(false);
      door.open();
      await expect.poll(() => component.status().inProgress).toEqual([]);
    }
    await component.start();
    const first = pauseAtFirstByte();
    component.drop({ a: noise(size) });
    await first;
    expect(wire.bytes).toBe(outcome === 'is cut' ? 0 : size);
    if (outcome === 'finishes') return component.replicated(1);

    await pauseAtFirstByte();
    if (size > 5 * MiB) expect(wire.acknowledged).toBe(5 * MiB);
    else await component.replicated(1);
  });
});

describe('a cron schedule', () => {
  it.each(['oldest', 'newest'])('releases what is ready at each fire, and no later file (%s first)', async (order) => {
    const stepTo = wallClock('2027-03-01T01:00:00Z');
    const component = rig({ schedule: { mode: 'cron', expression: 'daily at 2am' }, order });
    const wire = gate();
    tapWire().tap = () => wire.opened;
    component.drop({ a: 'a' });
    await awaiting(await component.start(), 1);
    stepTo('2027-03-01T02:00:00Z');
    await expect.poll(() => startedPaths(component)).toEqual(['a']);
    // The scan that the fire began could still find the next file.
    await component.running().scan();
    stepTo('2027-03-01T02:01:00Z');
    component.drop({ late: 'late' });
    await awaiting(component, 1);
    wire.open();
    await expect.poll(() => scheduleEvents(component)).toEqual(['schedule-triggered', 'schedule-complete']);
    expect(listTree(component.outbox)).toEqual(['a']);
  });

  it('makes up once for fires that were missed while the device was off', async () => {
    const stepTo = wallClock('2027-03-01T01:00:00Z');
    const component = await rig({ schedule: { mode: 'cron', expression: 'daily at 2am' } }).start();
    await component.stop();
    component.drop({ a: 'a' });
    stepTo('2027-03-05T12:00:00Z');
    await (await component.start()).drained();
    await expect.poll(() => scheduleEvents(component)).toContain('schedule-complete');
    await component.restart();
    expect(scheduleEvents(component)).toEqual(['schedule-triggered', 'schedule-complete']);
  });
});

it('onlyWhen holds files back and lets them go as soon as it changes, with no further tick', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => void vi.useRealTimers());
  // expect.poll would advance the timers.
  const until = async (holds: () => unknown) => {
    while (!holds()) await delay(5);
  };
  const component = rig((root) => ({ schedule: { onlyWhen: { fileExists: join(root, 'flag') } } }));
  const flag = join(component.root, 'flag');
  writeFileSync(flag, '');
  await component.start();
  await until(() => component.component().store.settled);

  rmSync(flag);
  vi.advanceTimersByTime(500);
  await until(() => component.status().schedule.waitingFor);
  component.drop({ a: 'a' });
  await until(() => component.eventsOf('file-ready').length);
  await component.component().store.commit();
  expect(startedPaths(component)).toEqual([]);

  writeFileSync(flag, '');
  vi.advanceTimersByTime(500);
  await until(() => listTree(component.outbox).includes('a'));
});

describe('a rate cap', () => {
  it('never lets a second carry 15% more than the rate, and gives the whole rate to senders that want it', () => {
    let now = 0;
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
    onTestFinished(() => clock.mockRestore());
    const lateness = fc.array(fc.nat(30), { minLength: 1, maxLength: 20 });
    const property = fc.property(fc.integer({ min: 1000, max: 1e8 }), lateness, (rate, late) => {
      now = 0;
      const cap = new Budget({ get() {} } as never, () => undefined);
      cap.apply({ rateAt: () => rate });
      const seconds = Array(11).fill(0);
      now = 1000;
      for (let turn = 0; now < 11_000; turn++) {
        const wait = cap.reserve(cap.slice);
        if (wait > 0) now += wait + late[turn % late.length]!;
        if (now < 11_000) seconds[Math.floor(now / 1000)] += cap.slice;
      }
      expect(Math.max(...seconds)).toBeLessThan(1.15 * rate);
      expect(seconds.reduce((sum, bytes) => sum + bytes) / (10 * rate)).toBeCloseTo(1, 1);
    });
    fc.assert(property, { seed: 4, numRuns: 50 });
  });

  it('from a timetable changes in mid-file, and is no silence', async () => {
    const stepTo = wallClock('2027-03-01T12:00:00Z');
    const maxBandwidth = [{ between: '8am and 6pm', rate: '20kB/s' }, { rate: '500MB/s' }];
    const component = rig({ limits: { maxBandwidth }, retry: { stallTimeout: '1s' } });
    const wire = tapWire();
    component.drop({ large: noise(20 * MiB) });
    await component.start();
    await expect.poll(() => wire.bytes).toBeGreaterThan(40_000);
    expect(component.status().limits).toEqual({ bytesPerSec: 20_000 });
    stepTo('2027-03-01T18:00:00Z');
    await component.drained();
    expect([startedPaths(component), component.eventsOf('replication-failed')]).toEqual([['large'], []]);
  });

  it('leaves the slots that it cannot use to others, whatever its priority', async () => {
    const component = rig({ limits: { maxBandwidth: '10kB/s' }, priority: 1 });
    const other = rig();
    component.config.component.global.limits = { maxConcurrentFiles: 4 };
    component.config.component.instances.b = other.instance;
    component.drop(Object.fromEntries([1, 2, 3, 4, 5, 6].map((seed) => [seed, noise(MiB, seed)])));
    await component.start();
    await expect.poll(() => component.status().inProgressCount).toBe(1);
    other.drop({ a: 'a', b: 'b', c: 'c' });
    await component.replicated(3, 'b');
  });
});

describe.each(['own', 'global'])('an allowance (%s)', (scope) => {
  function limited(limits: object, overrides: Parameters<typeof rig>[0]) {
    const component = rig(overrides);
    Object.assign(scope === 'own' ? component.instance : component.config.component.global, { limits });
    return component;
  }

  it('pauses in mid-file when it is spent, stays spent over a restart, and resumes next period', async () => {
    const stepTo = wallClock('2027-03-01T12:00:00Z');
    const { url, files } = await startWebDav(true);
    const component = limited({ allowance: { bytes: '1MB', per: 'day' } }, { egress: [{ type: 'http', url }] });
    const wire = tapWire();
    const alarms = () => component.eventsOf('allowance-spent').map(({ active }) => active);
    const content = noise(1.2e6);
    component.drop({ a: content });
    await component.start();
    await expect.poll(alarms).toEqual([true]);
    await expect.poll(() => component.status().inProgress).toEqual([]);
    const sent = wire.bytes;
    expect(sent / 1e6).toBeCloseTo(0.95, 1);

    await component.restart();
    // Segments that TCP sends twice on a busy machine can use up the rest, and then no file is named.
    const isHeld = () =>
      component.status().notices?.[0]?.reason === 'overAllowance' || !component.running().maySend(true);
    await expect.poll(isHeld).toBe(true);
    const allowance = {
      bytes: 1e6,
      per: 'day',
      used: expect.closeTo(sent, -5.5),
      renewsAt: '2027-03-02T00:00:00.000Z',
    };
    expect(component.status().limits).toEqual({ [scope === 'own' ? 'allowance' : 'globalAllowance']: allowance });
    expect(wire.bytes).toBe(sent);
    stepTo('2027-03-02T00:00:00Z');
    await component.drained();
    expect([files.get('/a')!.equals(content), wire.bytes]).toEqual([true, content.length]);
    expect(component.eventsOf('replication-failed')).toEqual([]);
  });

  it.each([
    ['raised', { bytes: '1MB', per: 'month' }],
    ['removed', undefined],
  ])('clears its alarm once if it was %s between two runs', async (_, allowance) => {
    const limits: { allowance?: object } = { allowance: { bytes: ONE_FILE, per: 'month' } };
    const component = limited(limits, { egress: [await bucket()] });
    component.drop({ a: 'a' });
    await (await component.start()).replicated(1);
    if (allowance) limits.allowance = allowance;
    else delete limits.allowance;
    await component.restart();
    await component.restart();
    expect(component.eventsOf('allowance-spent').map(({ active }) => active)).toEqual([true, false]);
  });

  it('does not apply to a directory, though a rate cap does', async () => {
    const component = limited({ allowance: { bytes: 1, per: 'day' }, maxBandwidth: '1MB/s' }, {});
    component.drop({ a: noise(200_000), b: 'b' });
    await (await component.start()).drained();
    expect([component.status().limits, component.eventsOf('allowance-spent')]).toEqual([{ bytesPerSec: 1e6 }, []]);
    expect(component.running().lanes[0]!.counters.link.throttleDelayMs).toBeGreaterThan(0);
  });

  it('holds up a bucket when it is spent, but not the directory beside it', async () => {
    const s3 = await bucket();
    const component = limited({ allowance: { bytes: ONE_FILE, per: 'month' } }, (root) => ({
      egress: [s3, { type: 'local', path: join(root, 'out') }],
    }));
    component.drop({ a: 'a' });
    await (await component.start()).replicated(1);
    component.drop({ b: noise(MiB) });
    await expect.poll(() => listTree(component.outbox)).toEqual(['a', 'b']);
    await expect.poll(() => component.running().drained).toBe(true);
    const { allowance, globalAllowance } = component.status().limits!;
    expect((allowance ?? globalAllowance)!.used).toBeLessThan(50_000);
    expect(listTree(component.inbox)).toEqual(['b']);
  });
});

it('files that can never fit do not block others, however many they are, and go once it is raised', async () => {
  const limits = { allowance: { bytes: '30kB', per: 'month' } };
  const component = rig({ egress: [await bucket()], limits });
  for (let index = 0; index < 2100; index++) {
    const path = join(component.inbox, `large-${index}`);
    writeFileSync(path, '');
    truncateSync(path, index < 2099 ? MiB : 50_000);
    utimesSync(path, index + 1, index + 1);
  }
  await component.start();
  await expect.poll(() => component.status().awaiting.count).toBe(2100);
  for (const [index, name] of ['first', 'second'].entries()) {
    component.drop({ [name]: name });
    await component.replicated(index + 1);
  }
  await expect.poll(() => component.running().drained).toBe(true);
  expect(component.status().notices).toMatchObject([{ reason: 'neverFits', count: 1000 }]);
  limits.allowance.bytes = '200kB';
  await component.component().reload();
  await component.replicated(3);
  expect(startedPaths(component)).toEqual(['first', 'second', 'large-2099']);
});

it('a destination that hangs leaves its share of an allowance to others', async () => {
  const [component, other] = [rig({ egress: [await bucket()] }), rig({ egress: [await bucket()] })];
  component.config.component.global.limits = { allowance: { bytes: '2MB', per: 'month' } };
  component.config.component.instances.b = other.instance;
  tapWire().tap = (_, { name, signal }) => (name === 'hung' ? untilAborted(signal) : undefined);
  component.drop({ hung: noise(1.5e6) });
  await component.start();
  await expect.poll(() => startedPaths(component)).toEqual(['hung']);
  other.drop({ wanted: noise(500_000) });
  await component.replicated(1, 'b');
  expect(component.status().inProgress).toMatchObject([{ path: 'hung', attempt: 1 }]);
});

it('a piece that the allowance cannot cover is not started, others pass it, and status names it', async () => {
  const stepTo = wallClock('2027-03-01T12:00:00Z');
  const component = rig({ egress: [await bucket()], limits: { allowance: { bytes: '2MB', per: 'day' } } });
  const sizes = { never: 3e6, first: 1.2e6, tomorrow: 1.2e6, small: 1000 };
  component.drop(Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, noise(size)])));
  Object.keys(sizes).forEach((name, index) => utimesSync(join(component.inbox, name), index + 1, index + 1));
  await (await component.start()).replicated(2);
  await expect
    .poll(() => component.status().notices)
    .toMatchObject([
      { reason: 'neverFits', count: 1, example: 'never' },
      { reason: 'overAllowance', count: 1, example: 'tomorrow' },
    ]);
  expect(startedPaths(component)).toEqual(['first', 'small']);
  expect(component.eventsOf('allowance-spent')).toMatchObject([{ active: true }]);
  stepTo('2027-03-02T12:00:00Z');
  await component.replicated(3);
  expect(listTree(component.inbox)).toEqual(['never']);
});

it('a daily allowance renews the next day, though the clock was weeks ahead', async () => {
  const stepTo = wallClock('2027-03-20T12:00:00Z');
  const component = rig({ egress: [await bucket()], limits: { allowance: { bytes: ONE_FILE, per: 'day' } } });
  component.drop({ a: 'a' });
  await (await component.start()).replicated(1);
  stepTo('2027-03-01T12:00:00Z');
  const allowance = { used: expect.toSatisfy((used) => used >= ONE_FILE), renewsAt: '2027-03-02T00:00:00.000Z' };
  await expect.poll(() => component.status().limits).toMatchObject({ allowance });
});

describe('admission', () => {
  it('does not let one slow, large file keep the global allowance from other instances', async () => {
    const component = rig({ egress: [await bucket()], limits: { maxBandwidth: '1kB/s' } });
    const other = rig({ egress: [await bucket()] });
    component.config.component.global.limits = { allowance: { bytes: '20MB', per: 'day' } };
    component.config.component.instances.b = other.instance;
    component.drop({ large: Buffer.alloc(20 * MiB) });
    await component.start();
    await expect.poll(() => startedPaths(component)).toEqual(['large']);
    other.drop({ alarm: 'alarm' });
    await component.replicated(1, 'b');
  });

  it('goes by priority, and in turns among equals', async () => {
    const component = rig({ priority: 1, egress: [await bucket()] });
    const allowance = { bytes: ONE_FILE, per: 'day' };
    component.config.component.global.limits = { maxConcurrentFiles: 1, allowance };
    const others = { b: rig({ egress: [await bucket()] }), c: rig({ egress: [await bucket()] }) };
    for (const [id, { instance }] of Object.entries(others)) component.config.component.instances[id] = instance;
    // Spending the allowance lines everyone up at one start.
    component.drop({ first: 'x' });
    await (await component.start()).replicated(1);
    for (const { drop } of [others.c, others.b, component]) drop({ 1: '', 2: '' });
    for (const id of 'abc') await expect.poll(() => component.status(id).awaiting.files).toHaveLength(2);
    allowance.bytes = 1e6;
    await component.component().reload();
    await expect.poll(() => startedPaths(component)).toHaveLength(7);
    const turns = component.eventsOf('replication-started').map(({ instance }) => instance);
    expect(turns.slice(1).join('')).toBe('aabcbc');
  });

  it('takes the newest first under order: newest', async () => {
    const component = rig({ order: 'newest', limits: { maxConcurrentFiles: 1 } });
    component.drop({ a: 'a', b: 'b', c: 'c' });
    for (const [path, time] of Object.entries({ a: 20, b: 10, c: 30 }))
      utimesSync(join(component.inbox, path), time, time);
    await (await component.start()).drained();
    expect(startedPaths(component)).toEqual(['c', 'a', 'b']);
  });
});

describe('set-activation', () => {
  it('survives a restart unless persist is false, and reset goes back to the configuration', async () => {
    const component = await rig().start();
    const call = (args: object) => verbsOf(component)('set-activation', { instance: 'a', ...args });
    const result = { instance: 'a', active: false, configuredEnabled: true, persisted: true };
    expect(await call({ active: 'FALSE' })).toEqual({ ok: true, result });
    component.drop({ a: 'a' });
    await component.restart();
    expect(component.status()).toMatchObject({ active: false, awaiting: { count: 0 } });

    await call({ active: true, persist: false });
    await component.drained();
    await component.restart();
    expect(component.status().active).toBe(false);
    expect(await call({ reset: true, active: false })).toMatchObject({ result: { active: true, reset: true } });
    await component.restart();
    expect(component.status().active).toBe(true);
    expect(component.eventsOf('instance-activated')).toHaveLength(2);
    expect(component.eventsOf('instance-deactivated')).toMatchObject([{ context: { source: 'control' } }]);
  });

  it.each([
    [{ active: true }, 'INSTANCE_REQUIRED'],
    [{ instance: 'z' }, 'UNKNOWN_INSTANCE'],
    [{ instance: 'a', active: 'maybe' }, 'INVALID_REQUEST'],
    [{ instance: 'a', active: false }, 'ACTIVATION_FAILED'],
  ])('refuses %j with %s', async (args, code) => {
    const component = await rig().start();
    vi.spyOn(component.component().store, 'commit').mockRejectedValue(new Error('disk full'));
    expect(await verbsOf(component)('set-activation', args)).toMatchObject({ ok: false, error: { code } });
    expect(component.status().active).toBe(true);
    vi.restoreAllMocks();
  });
});

describe.each(['retainInPlace', 'quarantine'])('requeue, under %s,', (onExhausted) => {
  it('puts one file or all back in the queue, with no new marker', async () => {
    const component = rig((root) => ({
      ingress: { readiness: { strategy: 'marker' } },
      completion: { onExhausted, failedDir: join(root, 'failed') },
    }));
    const wire = tapWire();
    wire.tap = () => Promise.reject(new Fault('permanent', 'no good'));
    component.drop({ a: 'a', 'd/b': 'b', 'a.done': '', 'd/b.done': '' });
    await component.start();
    const state = onExhausted === 'quarantine' ? 'quarantined' : 'exhausted';
    await expect.poll(() => component.status().failed.items).toMatchObject([{ state }, { state }]);

    wire.tap = undefined;
    const requeue = (path?: string) => verbsOf(component)('requeue', { instance: 'a', path });
    expect(await requeue('../a')).toMatchObject({ error: { code: 'FILE_NOT_FOUND' } });
    expect(await requeue('d/b')).toEqual({ ok: true, result: { instance: 'a', requeued: 1 } });
    await component.replicated(1);
    // A command may be delivered twice.
    const replies = await Promise.all([requeue(), requeue()]);
    expect(replies).toMatchObject([{ result: { requeued: 1 } }, { result: { requeued: 0 } }]);
    await component.drained();
    expect(readTree(component.outbox)).toEqual({ a: 'a', 'd/b': 'b' });
    expect([listTree(join(component.root, 'failed')), component.status().failed.count]).toEqual([[], 0]);
  });
});

describe('disk care', () => {
  it('trims the archive oldest first, by size and by age, and only of files that it put there', async () => {
    const stepTo = wallClock('2027-03-01T12:00:00Z');
    const archiveRetention = { maxBytes: 30, maxAge: '1d' };
    const component = rig((root) => ({
      completion: { onSuccess: 'archive', archiveDir: join(root, 'archive'), archiveRetention },
    }));
    const archive = join(component.root, 'archive');
    await component.start();
    writeFileSync(join(archive, 'theirs'), 'x'.repeat(100));
    for (const [index, name] of ['a', 'b', 'c', 'd'].entries()) {
      component.drop({ [name]: name.repeat(10) });
      await component.replicated(index + 1);
    }
    await expect.poll(() => listTree(archive)).toEqual(['b', 'c', 'd', 'theirs']);
    writeFileSync(join(archive, 'b'), 'edited');
    stepTo('2027-03-02T12:30:00Z');
    await expect.poll(() => listTree(archive)).toEqual(['b', 'theirs']);
  });

  it('counts a name once in an archive where files overwrite each other', async () => {
    const completion = { onSuccess: 'archive', onCollision: 'overwrite', archiveRetention: { maxBytes: 25 } };
    const component = await rig((root) => ({
      completion: { ...completion, archiveDir: join(root, 'archive') },
    })).start();
    for (const [index, name] of ['a', 'b', 'b', 'b', 'b', 'c'].entries()) {
      component.drop({ [name]: String(index).repeat(10) });
      await component.replicated(index + 1);
    }
    await expect.poll(() => listTree(join(component.root, 'archive'))).not.toContain('a');
    await component.drained();
    expect(listTree(join(component.root, 'archive'))).toEqual(['b', 'c']);
  });

  it.each([true, false])('with pruneEmptyDirs %s', async (pruneEmptyDirs) => {
    const component = rig({ completion: { pruneEmptyDirs } });
    component.drop({ 'a/b/c': 'c', 'a/d': 'd' });
    await (await component.start()).drained();
    expect(statSync(component.inbox).isDirectory()).toBe(true);
    expect(readdirSync(component.inbox)).toEqual(pruneEmptyDirs ? [] : ['a']);
  });

  it('raises disk-low for the ingress and the state volume', async () => {
    const component = rig();
    component.config.component.global.diskLowPercent = 99.999;
    await component.start();
    const alarms = () => component.eventsOf('disk-low').map(({ context, active }) => `${context.role} ${active}`);
    await expect.poll(() => alarms().sort()).toEqual(['ingress true', 'state true']);
  });
});
