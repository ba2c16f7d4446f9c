import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { startComponent } from '../../src/app/component.ts';
import { secretReader } from '../../src/app/secrets.ts';
import { SecretError } from '../../src/common/secret.ts';
import { Vault } from '../../src/platform/vault/vault.ts';
import { captureLog, connectTo, settingsOf } from '../support/greengrass.ts';
import { startNucleus, type Mode } from '../support/nucleus/nucleus.ts';
import { secretArn } from '../support/nucleus/secret-manager.ts';
import { rig } from '../support/rig.ts';
import { startS3 } from '../support/s3/server.ts';
import { listTree, scratch } from '../support/scratch.ts';

const page = readFileSync(join(import.meta.dirname, '../../docs/secrets.md'), 'utf8');
const DOCUMENTED_GRANT = JSON.parse(/```json other\n([^]*?)```/.exec(page)![1]!);
const keys = (id: string) => ({ accessKeyId: id, secretAccessKey: `hunter2-${id}` });

async function storeAndRig() {
  const s3 = await startS3({ accounts: [keys('first')] });
  onTestFinished(s3.stop);
  const egress = [{ type: 's3', bucket: s3.bucket, endpointUrl: s3.url, credentials: { $secret: 'store-keys' } }];
  return { s3, box: rig({ egress }) };
}

async function readerOn(mode: Mode, configuration: object = DOCUMENTED_GRANT) {
  const nucleus = await startNucleus({ mode, configuration });
  const state = scratch();
  const read = secretReader(await connectTo(nucleus), settingsOf, state);
  return { read, manager: nucleus.secretManager, vault: new Vault(settingsOf(), state) };
}

test('a missing, malformed or revoked secret is an outage that ends when the vault is put right', async () => {
  const { s3, box } = await storeAndRig();
  const vault = new Vault(settingsOf(), join(box.root, 'state'));
  const lastFailure = () => box.eventsOf('replication-failed').at(-1)?.message;
  await box.start();
  box.drop({ 'a.txt': 'a' });
  await expect.poll(lastFailure).toMatch(/secret store-keys.*for the thing gw-01.*secret set/);
  await vault.set('store-keys', '{"accessKeyId": hunter2}');
  await expect.poll(lastFailure).toMatch(/store-keys is not a JSON object/);
  await expect.poll(() => box.eventsOf('destination-unreachable')).not.toEqual([]);
  await vault.set('store-keys', JSON.stringify(keys('first')));
  await box.replicated(1);

  s3.options.accounts = [keys('second')];
  box.drop({ 'b.txt': 'b' });
  await expect.poll(lastFailure).toMatch(/InvalidAccessKeyId/);
  await vault.set('store-keys', JSON.stringify(keys('second')));
  await box.replicated(2);
  expect(JSON.stringify([box.events, box.logged, box.status()])).not.toContain('hunter2');
});

test('keys rotated in the cloud reach a running component through Secret Manager', async () => {
  const { s3, box } = await storeAndRig();
  const nucleus = await startNucleus({
    mode: 'java',
    configuration: { ...DOCUMENTED_GRANT, ComponentConfig: box.config },
  });
  nucleus.secretManager.deploy('store-keys', JSON.stringify(keys('first')));
  const logged = captureLog();
  const component = await startComponent({ platform: await connectTo(nucleus), stateDirectory: scratch() });
  onTestFinished(() => component.stop());
  box.drop({ 'a.txt': 'a', 'b.txt': 'b' });
  await expect.poll(() => listTree(box.inbox)).toEqual([]);

  nucleus.secretManager.cloud.set('store-keys', JSON.stringify(keys('second')));
  s3.options.accounts = [keys('second')];
  box.drop({ 'c.txt': 'c' });
  await expect.poll(() => listTree(box.inbox)).toEqual([]);
  await expect.poll(() => component.supervisor.running[0]!.status().replicated.count).toBe(3);
  expect(nucleus.secretManager.requests).toEqual([
    { secretId: 'store-keys' },
    { secretId: 'store-keys', refresh: true },
  ]);
  expect(logged.join()).not.toContain('hunter2');
});

test("a destination that passes on a secret's error is down, and its files are not blamed", async () => {
  const box = rig();
  box.onDestination = (destination) =>
    vi.spyOn(destination, 'send').mockRejectedValue(new SecretError('no such secret'));
  await box.start();
  box.drop({ 'a.txt': 'a' });
  await expect.poll(() => box.eventsOf('destination-unreachable')).not.toEqual([]);
});

test('Secret Manager is asked by name or ARN, for text or bytes, and only for what the vault lacks', async () => {
  const { read, manager, vault } = await readerOn('java');
  manager.deploy('store-keys', Buffer.from('bytes é'));
  expect([await read('store-keys', false), await read(secretArn('store-keys'), false)]).toEqual(['bytes é', 'bytes é']);
  await expect(read('other', false)).rejects.toThrow(/secret other.*SecretManager: ResourceNotFoundError/);
  await vault.set('store-keys', 'local');
  expect(await read('store-keys', true)).toBe('local');
});

test("offline, the device's copy is used, and a burst of refusals asks the cloud once", async () => {
  const { read, manager } = await readerOn('java');
  manager.deploy('store-keys', 'copy');
  manager.online = false;
  expect([await read('store-keys', true), await read('store-keys', true)]).toEqual(['copy', 'copy']);
  expect(manager.requests.filter(({ refresh }) => refresh)).toHaveLength(1);
});

test('the recipe alone grants no secret', async () => {
  const { read, manager } = await readerOn('java', {});
  manager.deploy('store-keys', 'value');
  await expect(read('store-keys', false)).rejects.toThrow('accessControl forbids it');
});

test('on nucleus lite the error points to the vault, which works', async () => {
  const { read, vault } = await readerOn('lite');
  await expect(read('store-keys', false)).rejects.toThrow(/lite has no Secret Manager.*secret set/);
  await vault.set('store-keys', 'local');
  expect(await read('store-keys', true)).toBe('local');
});
