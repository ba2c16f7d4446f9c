import { inspect } from 'node:util';
import { expect, test, vi } from 'vitest';
import { egressSecret, SecretError, textSecret } from '../../src/common/secret.ts';
import { CredentialCache } from '../../src/common/credential-cache.ts';

const SHAPE = { anyOf: [['bearerToken'], ['username', 'password']], optional: ['passphrase'] };
const credentials = { $secret: 'login' };
const holding = (text: string) => async () => text;

test('callers share one read, which is repeated only after a refusal or a failure', async () => {
  const read = vi
    .fn()
    .mockResolvedValueOnce('first')
    .mockRejectedValueOnce(new Error('down'))
    .mockResolvedValue('next');
  const secret = new CredentialCache(read);
  expect([...(await Promise.all([secret.get(), secret.get()])), await secret.get()]).toEqual(Array(3).fill('first'));
  secret.invalidate();
  await expect(secret.get()).rejects.toThrow('down');
  expect(await secret.get()).toBe('next');
  expect(read.mock.calls).toEqual([[false], [true], [true]]);
});

test('a string is written in place, is a whole secret, or is one member of it', async () => {
  const read = holding('{"pin":"1234"}');
  expect(await textSecret('inline', read).get()).toBe('inline');
  expect(await textSecret(credentials, read).get()).toBe('{"pin":"1234"}');
  expect(await textSecret({ ...credentials, field: 'pin' }, read).get()).toBe('1234');
  await expect(textSecret({ ...credentials, field: 'puk' }, read).get()).rejects.toThrow('login must hold puk');
});

test('a secret beats inline credentials, takes a missing username from them, and can set nothing else', async () => {
  const inline = { username: 'plant', bearerToken: 'inline', passphrase: 'words' };
  const read = holding('\uFEFF{"password":"stored","url":"elsewhere"}\r\n');
  expect(await egressSecret({ ...inline, credentials: undefined }, read, SHAPE).get()).toEqual(inline);
  expect(await egressSecret({ ...inline, credentials }, read, SHAPE).get()).toEqual({
    username: 'plant',
    password: 'stored',
    passphrase: 'words',
  });
});

test.each([
  ['hunter2', 'is not a JSON object'],
  ['{"password": hunter2}', 'is not a JSON object'],
  ['null', 'is not a JSON object'],
  ['{"password":"hunter2"}', 'must hold bearerToken, or username and password, as text'],
  ['{"bearerToken":["hunter2"]}', 'must hold bearerToken, or username and password, as text'],
])('the secret %s is refused without being quoted', async (text, problem) => {
  const error = await egressSecret({ credentials }, holding(text), SHAPE)
    .get()
    .catch((error) => error);
  expect(error).toEqual(new SecretError(`The secret login ${problem}`));
  expect(inspect(error)).not.toContain('hunter2');
});
