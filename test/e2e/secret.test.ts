import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Vault } from '../../src/platform/vault/vault.ts';
import { settingsOf } from '../support/greengrass.ts';
import { run, waitFor } from '../support/processes.ts';
import { BUILT, PRODUCT, runArguments, startProduct } from '../support/product.ts';
import { startS3 } from '../support/s3/server.ts';
import { listTree, scratch, writeTree } from '../support/scratch.ts';
import { giveToComponent } from '../support/users.ts';

function secret(state: string, args: string[], input: string | Buffer = '', command = PRODUCT) {
  const running = run(command, ['secret', ...args, '--state', state, '-t', 'gw-01']);
  running.child.stdin!.end(input);
  return running;
}

test('a secret is set from a file as Windows saves it, used by the component, listed and removed', async () => {
  const keys = { accessKeyId: 'stored', secretAccessKey: 'hunter2' };
  const s3 = await startS3({ accounts: [keys] });
  onTestFinished(s3.stop);
  const root = scratch();
  const state = join(root, 'state');
  writeTree(root, {
    'in/a.txt': 'a',
    'keys.json': `\uFEFF${JSON.stringify(keys, null, 2)}\n`.replaceAll('\n', '\r\n'),
  });
  const instance = {
    ingress: { path: join(root, 'in'), readiness: { strategy: 'rename' } },
    egress: [{ type: 's3', bucket: s3.bucket, endpointUrl: s3.url, credentials: { $secret: 'store-keys' } }],
    completion: { onSuccess: 'delete' },
  };
  const args = runArguments(root, {
    credentials: { vault: { path: 'keys' } },
    component: { instances: { a: instance } },
  });
  const config = args.slice(1, 4);

  await secret(state, ['set', 'store-keys', '--file', join(root, 'keys.json'), ...config]);
  await run(PRODUCT, [...args, '-t', 'gw-01', '--once']);
  expect(listTree(join(root, 'in'))).toEqual([]);
  expect((await secret(state, ['list', ...config])).stdout).toMatch(/^NAME .*\nstore-keys +gw-01 +1 +\S+Z\n$/);
  await secret(state, ['remove', 'store-keys', ...config]);
  await expect(secret(state, ['remove', 'store-keys', ...config])).rejects.toMatchObject({ code: 2 });
});

test('the thing name and the vault are those of the last run, and Kubernetes has its own default key', async () => {
  const root = scratch();
  const config = { credentials: { vault: { path: 'keys' } }, component: {} };
  const [, ...options] = runArguments(root, config);
  const product = startProduct([
    'run',
    ...options.slice(0, 3),
    '--state',
    join(root, 'file-replicator'),
    '-t',
    'gw-77',
  ]);
  await waitFor(product, 'it was ready', () => product.output().includes('is ready'));
  await product.stop();

  const set = ['secret', 'set', 'a', '--file', join(root, 'config.json')];
  const env = { ...process.env, XDG_STATE_HOME: root };
  await expect(run(PRODUCT, [...set, '--platform', 'KUBERNETES'], { env })).rejects.toThrow('EDGECOMMONS_VAULT_KEK');
  const { stdout } = await run(PRODUCT, set, { env });
  expect(stdout).toBe(`Stored a for the thing gw-77 in ${root}/file-replicator/keys\n`);
});

test('commands that run at once all store their value, and the files belong to the owner of the state', async () => {
  const state = giveToComponent(scratch());
  await Promise.all([...'abc'].map((name) => secret(state, ['set', name], `\uFEFF ${name}\r\nline\r\n`, BUILT)));
  for (const name of 'abc') expect(await new Vault(settingsOf(), state).get(name)).toBe(` ${name}\nline`);
  const owners = readdirSync(state).map((name) => [name, statSync(join(state, name)).uid]);
  expect(owners).toEqual(['vault', 'vault.key'].map((name) => [name, statSync(state).uid]));
});

test('a value that is an argument, empty, too large or not text is refused, and nothing is stored', async () => {
  const state = scratch();
  const large = join(scratch(), 'large');
  writeFileSync(large, 'x'.repeat(65_537));
  const refusals: [string[], string | Buffer, RegExp][] = [
    [['hunter2'], '', /^(?!.*hunter2).*too many arguments/s],
    [[], '\n', /it is empty/],
    [['--file', large], '', /larger than 64 KiB/],
    [[], Buffer.from([0xff]), /not valid for encoding utf-8/],
  ];
  for (const [args, input, message] of refusals) {
    const stderr = expect.stringMatching(message);
    await expect(secret(state, ['set', 'a', ...args], input)).rejects.toMatchObject({ code: 2, stderr });
  }
  expect(readdirSync(state)).toEqual([]);
});
