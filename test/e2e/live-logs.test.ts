/** The writer and logrotate run as another user. The campaign has the same through random kills. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { expect, it, type TestContext } from 'vitest';
import { askSocket } from '../../src/control/socket.ts';
import { describeWithDebian } from '../support/debian-suite.ts';
import { startDevice } from '../support/device.ts';
import { joinSegments, logrotate } from '../support/logrotate.ts';
import { start } from '../support/processes.ts';
import { PRODUCT, runArguments } from '../support/product.ts';
import { startS3 } from '../support/s3/server.ts';
import { SEPARATE_USERS } from '../support/users.ts';

async function setUp(context: TestContext, readiness = {}) {
  const device = await startDevice(context);
  const ingress = { include: ['*.log'], readiness: { strategy: 'tail', every: '100ms', ...readiness } };
  const produce = async (script: string) => {
    const producer = device.producer(script);
    expect((await producer.exited).code, producer.output()).toBe(0);
  };
  const landed = () => (existsSync(device.at('out')) ? joinSegments(device.read('out'), 'app') : '');
  return {
    ...device,
    ingress,
    produce,
    landed,
    write: (from: number, to: number) => produce(`seq ${from} ${to} | tee -a written >> in/app.log`),
    written: () => readFileSync(device.at('written'), 'utf8'),
    rotate: async (...directives: string[]) => produce(await logrotate(device.path('in/app.log'), directives)),
    noticed: (reason: string, example: string) =>
      device.until(`${example} was ${reason}`, async () =>
        ((await device.status()).notices ?? []).some((each) => each.reason === reason && each.example === example),
      ),
  };
}

await describeWithDebian('a live log', ['logrotate'], () => {
  it.concurrent(
    'lands once in a write-only bucket, through rotations, a kill and an outage that fills the spool',
    async (context) => {
      const [device, s3] = await Promise.all([
        setUp(context, { maxSpoolBytes: '100kB' }),
        startS3({ writeOnly: true }),
      ]);
      context.onTestFinished(s3.close);
      const egress = [{ type: 's3', bucket: s3.bucket, endpointUrl: s3.url }];
      const a = device.instance({ ingress: device.ingress, egress, completion: {} });
      const landed = () =>
        joinSegments(Object.fromEntries([...s3.objects].map(([key, { body }]) => [key, `${body}`])), 'app');
      s3.inject({ operation: 'PutObject', loseReply: true });
      await device.write(1, 10);
      let product = device.start({ a });
      await device.until('the first lines had landed', () => landed() === device.written());

      await s3.stop();
      await device.write(11, 60_000);
      await device.noticed('logBehind', 'app.log');
      await device.rotate('copytruncate', 'compress');
      await product.stop('SIGKILL');
      await device.write(60_001, 61_000);
      await device.rotate('create', 'compress');
      await device.write(61_001, 62_000);
      await s3.resume();
      product = device.start({ a });
      await device.until('all had landed', () => landed().length >= device.written().length);
      expect(landed() === device.written()).toBe(true);
      expect(Object.keys(device.read('in'))).toEqual(['app.log', 'app.log.1.gz', 'app.log.2.gz']);

      await device.produce('printf unfinished >> in/app.log');
      await device.produce('echo >> in/other.log');
      await device.until('it had looked again', () => [...s3.objects.keys()].some((key) => key.startsWith('other.')));
      await device.produce('rm in/app.log');
      await device.noticed('logLost', 'app.log');
      expect((await device.status()).notices![0]!.message).toContain('at least 10 bytes');
      expect(product.output()).toContain('WARN a: log-bytes-lost app.log');
    },
  );

  it.concurrent('is previewed by check, and sent whole by a single pass through a small spool', async (context) => {
    const device = await setUp(context, { maxSpoolBytes: '100kB' });
    await device.write(1, 60_000);
    const config = { component: { instances: { a: device.instance({ ingress: device.ingress }) } } };
    const [, ...options] = runArguments(device.path(''), config);
    const check = start(PRODUCT, ['check', ...options]);
    expect((await check.exited).code, check.output()).toBe(0);
    expect(check.output()).toMatch(/1 log \(.*app\.\*\.log.*each log stays in place/s);
    const pass = start(PRODUCT, ['run', ...options, '--once']);
    expect((await pass.exited).code, pass.output()).toBe(0);
    expect(device.landed() === device.written()).toBe(true);
  });

  it.concurrent(
    'is read on a trigger, and not removed by an instance that takes its rotated files',
    async (context) => {
      const device = await setUp(context, { every: '1h' });
      await device.write(1, 5);
      device.start({ a: device.instance({ ingress: device.ingress }), b: device.instance({ to: 'whole' }) });
      await device.until('the first lines had landed', () => device.landed() === device.written());
      await device.write(6, 9);
      await device.rotate('create');
      await device.until('the other instance held both files', async () =>
        ((await device.status('b')).notices ?? []).some(
          ({ reason, count }) => reason === 'otherInstance' && count === 2,
        ),
      );
      await askSocket(device.at('state'), 'trigger', { instance: 'a' });
      await device.until('the rest had landed', () => device.landed() === device.written());
      await device.until('the rotated file had gone', () => !existsSync(device.at('in/app.log.1')));
      expect(existsSync(device.at('in/app.log'))).toBe(true);
    },
  );

  it.concurrent('is compressed and bundled, and not read while its instance is deactivated', async (context) => {
    const device = await setUp(context);
    const egress = [
      { type: 'local', path: device.path('gzip'), compression: 'gzip' },
      { type: 'local', path: device.path('lines'), compression: 'gzip', bundle: { format: 'lines', every: '1s' } },
    ];
    const unpacked = (folder: string) =>
      (existsSync(device.at(folder)) ? readdirSync(device.at(folder)) : [])
        .filter((name) => name.endsWith('.log.gz'))
        .sort()
        .map((name) => gunzipSync(readFileSync(device.at(`${folder}/${name}`))))
        .join('');
    const allLanded = () => unpacked('gzip') === device.written() && unpacked('lines') === device.written();
    await device.write(1, 500);
    device.start({ a: device.instance({ ingress: device.ingress, egress, completion: {} }) });
    await device.until('the first lines had landed', allLanded);
    // A copy shows before it is confirmed, and a deactivation in between would leave its segment waiting.
    await device.until('they were confirmed', async () => {
      const { awaiting, inProgressCount } = await device.status();
      return awaiting.count + inProgressCount === 0;
    });
    await askSocket(device.at('state'), 'set-activation', { instance: 'a', active: false });
    await device.write(501, 600);
    await device.rotate('create', 'compress');
    await device.write(601, 700);
    expect((await device.status()).awaiting.count).toBe(0);
    await askSocket(device.at('state'), 'set-activation', { instance: 'a', active: true });
    await device.until('the rest had landed', allLanded);
  });

  it.runIf(SEPARATE_USERS).concurrent('is named while it cannot be read, and sent once it can', async (context) => {
    const device = await setUp(context);
    await device.produce('umask 077; echo one > in/app.log');
    device.start({ a: device.instance({ ingress: device.ingress }) });
    await device.says('is ready');
    await device.noticed('logUnreadable', 'app.log');
    await device.produce('chmod 640 in/app.log');
    await device.until('it had landed', () => device.landed() === 'one\n');
  });
});
