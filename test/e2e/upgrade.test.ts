/** Today's build on a device that version 0.1.0 left behind: see test/fixtures/README.md. */
import { readFileSync, statSync, watch, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { deserialize } from 'node:v8';
import { open, type RootDatabase } from 'lmdb';
import { expect, it, type TestContext } from 'vitest';
import { askSocket } from '../../src/control/socket.ts';
import { describeWith } from '../support/debian-suite.ts';
import { startDevice, tryOnDevice } from '../support/device.ts';
import { PRODUCT } from '../support/product.ts';
import { startS3 } from '../support/s3/server.ts';
import { listTree } from '../support/scratch.ts';
import { COMPONENT_UID, PRODUCER_UID, SEPARATE_USERS, SHARED_GID } from '../support/users.ts';

const ARCHIVE = join(import.meta.dirname, '../fixtures/format-1.tar.gz');
const WRITTEN_AT = '/tmp/format-1';
const VAULT_KEYS = { accessKeyId: 'vault-access-key', secretAccessKey: 'vault-secret-key' };
const MiB = 2 ** 20;

async function releasedDevice(test: TestContext) {
  const device = await startDevice(test);
  await device.mountDisk('state');
  await device.sh(
    `tar --no-same-owner -xzf "${ARCHIVE}"; chmod 644 config.json; find in -type d -exec chmod 2775 {} +`,
  );
  if (SEPARATE_USERS) await device.sh(`chown -R ${COMPONENT_UID} state; chown -R ${PRODUCER_UID}:${SHARED_GID} in`);
  for (const path of ['config.json', 'state/last-good.json'].map(device.at)) {
    writeFileSync(path, readFileSync(path, 'utf8').replaceAll(WRITTEN_AT, device.path('')));
  }

  async function withStore<Result>(use: (db: RootDatabase<unknown, string>) => Result) {
    const db = open<unknown, string>({ path: device.at('state/store'), noSubdir: false, encoding: 'json' });
    const result = use(db);
    await db.close();
    return result;
  }
  await withStore((db) => {
    for (const { key, value } of [...db.getRange()]) {
      const [, instance, path] = /^instance\/(\w+)\/files\/(.+)/.exec(key) ?? [];
      if (!path) continue;
      const { ino, ctimeMs } = statSync(device.at(`in/${instance}/${path}`));
      const [id, , size, mtimeMs, , ...rest] = value as unknown[];
      db.putSync(key, [id, ino, size, mtimeMs, ctimeMs, ...rest]);
    }
  });

  const s3 = await startS3({ accounts: [VAULT_KEYS] });
  test.onTestFinished(s3.close);
  const bucket = deserialize(readFileSync(device.at('bucket.v8')));
  for (const [key, object] of bucket.objects) s3.objects.set(key, object);
  for (const [id, upload] of bucket.uploads) s3.uploads.set(id, upload);

  const args = ['run', '-c', 'FILE', device.path('config.json'), '-t', 'gw-01', '--state', device.path('state')];
  const launch = () => device.background('exec env "$@"', [`AWS_ENDPOINT_URL=${s3.url}`, PRODUCT, ...args]);
  async function start() {
    const product = launch();
    await expect.poll(product.output).toContain('is ready: 8 running');
    return product;
  }
  const filesOf = (instance: string) => listTree(device.at(`in/${instance}`));
  const objectsOf = (instance: string) =>
    [...s3.objects].filter(([key]) => key.startsWith(`${instance}/`)).map(([key, { body }]) => [key, String(body)]);
  async function ask(verb: string, body: Record<string, unknown>) {
    const outcome = await askSocket(device.at('state'), verb, body);
    return outcome.ok ? outcome.result : outcome.error;
  }

  /** Everything that needs no room on the disk. */
  async function expectFilesCarryOn() {
    await expect.poll(() => [...filesOf('backlog'), ...filesOf('large')]).toEqual([]);
    expect(objectsOf('backlog').filter(([key, text]) => text === `${key}\n`)).toHaveLength(40);
    const large = Buffer.concat([Buffer.alloc(5 * MiB, '1'), Buffer.alloc(MiB, '2')]);
    expect(s3.objects.get('large/a.bin')?.body.equals(large)).toBe(true);
    expect(new Set(s3.requestsFor('UploadPart').map(({ partNumber }) => partNumber))).toEqual(new Set([2]));

    await expect
      .poll(() => ask('list-jobs', {}))
      .toMatchObject({
        jobs: [
          { path: 'pending.log', requestId: 'second', state: 'VALIDATED' },
          { path: 'done.log', requestId: 'first', state: 'VALIDATED' },
        ],
      });

    // A file that gets through shows that the outage is over.
    for (const instance of ['outage', 'taken', 'kept']) device.drop({ 'new.csv': 'new' }, `in/${instance}`);
    await expect.poll(() => [filesOf('outage'), filesOf('taken')]).toEqual([[], ['a.csv']]);
    expect(objectsOf('outage')).toContainEqual(['outage/a.csv', 'outage/a.csv\n']);
    await expect.poll(() => device.status('kept')).toMatchObject({ replicated: { count: 4 } });
    expect(await device.status('taken')).toMatchObject({
      failed: { count: 1, items: [{ path: 'a.csv', state: 'exhausted', lastError: expect.stringMatching('exists') }] },
    });
    expect(await device.status('paused')).toMatchObject({ active: false, failed: { count: 1 } });
    await expect
      .poll(() => device.status('backlog'))
      .toMatchObject({ awaiting: { count: 0, bytes: 0 }, failed: { count: 0 }, replicated: { count: 40 } });

    const untouched = /^(kept\/[abd]|taken\/a|paused\/|jobs\/(done|unasked))/;
    expect(s3.requests.map(({ key }) => key).filter((key) => untouched.test(key))).toEqual([]);
  }

  async function expectWhole() {
    await expectFilesCarryOn();
    await expectTheRest();
  }

  async function expectTheRest() {
    await expect.poll(() => objectsOf('records').map(([, text]) => text)).toEqual(['id\n1\n2\n3\n']);
    await ask('set-activation', { instance: 'paused', active: true });
    await expect.poll(() => objectsOf('paused')).toEqual([['paused/a.csv', 'paused/a.csv\n']]);
  }

  return { device, s3, withStore, launch, start, expectFilesCarryOn, expectTheRest, expectWhole };
}

await describeWith('the state of version 0.1.0', 'a mount namespace', tryOnDevice('mount -t tmpfs x /dev/shm'), () => {
  it('opens whole, and an instance whose spelling is now refused keeps its settings', async (test) => {
    const { device, start, expectWhole } = await releasedDevice(test);
    const product = await start();
    await expectWhole();
    await product.stop();
    await start();
    expect((await device.status('backlog')).configError).toContain('giveUpAfter needs a unit');
  });

  it('opens whole after kills at each of the first writes to the store', async (test) => {
    const { device, s3, launch, start, expectWhole } = await releasedDevice(test);
    await s3.stop();
    for (const fatalWrite of [1, 2, 3, 5]) {
      let writes = 0;
      const product = launch();
      const watcher = watch(device.at('state/store/data.mdb'), () => {
        if (++writes === fatalWrite) void product.stop('SIGKILL');
      });
      expect(await product.exited.finally(() => watcher.close())).toMatchObject({ signal: 'SIGKILL' });
    }
    await s3.resume();
    await start();
    await expectWhole();
  });

  it('opens whole if every row was migrated, but the new format was not stamped', async (test) => {
    const { s3, withStore, start, expectWhole } = await releasedDevice(test);
    await s3.stop();
    await (await start()).stop();
    await withStore((db) => db.putSync('format', 1));
    await s3.resume();
    await start();
    await expectWhole();
  });

  it('opens whole on a full disk', async (test) => {
    const { device, start, expectFilesCarryOn, expectTheRest } = await releasedDevice(test);
    const makeRoom = await device.fill('state');
    await start();
    await expectFilesCarryOn();
    makeRoom();
    await expectTheRest();
  });
});
