import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { LastGood } from '../../src/app/config/last-good.ts';
import { parseBytes, parseDuration, parseRate } from '../../src/config/units.ts';
import { scratch, writeTree } from '../support/scratch.ts';

function holding(run: object) {
  const state = scratch();
  writeTree(state, { 'last-good.json': JSON.stringify({ source: 'ENV', ...run }) });
  return new LastGood(state);
}

test.each([
  ['giveUpAfter', 30, parseDuration, 30],
  ['stall_timeout', ' 1500 ', parseDuration, 1500],
  ['maxAge', '6M', parseDuration, 360_000],
  ['every', '5s', parseDuration, 5000],
  ['maxBytes', '2Gb', parseBytes, 2e9],
  ['maxBandwidth', '8MBps', parseRate, 1e6],
  ['maxBandwidth', '10Mb/s', parseRate, 1e7],
  ['rate', '10mb', parseRate, 1e7],
])('%s: %j keeps the meaning that it had in format 1', async (key, written, parse, meant) => {
  const run = await holding({ document: { list: [{ [key]: written }] } }).read();
  expect(parse((run!.document as { list: Record<string, string>[] }).list[0][key])).toBe(meant);
});

test("a user's own keys are not taken for settings", async () => {
  const document = { tags: { lease: '12', rate: '5b' } };
  expect(await holding({ document }).read()).toEqual({ source: 'ENV', document });
});

test('what is written is stamped, and read back as it is', async () => {
  const lastGood = new LastGood(scratch());
  const run = { source: 'ENV', document: { giveUpAfter: 0 } };
  await lastGood.write(run);
  expect(JSON.parse(readFileSync(lastGood.path, 'utf8')).format).toBe(2);
  expect(await lastGood.read()).toEqual(run);
});

test('a later format is refused', async () => {
  await expect(holding({ format: 3 }).read()).rejects.toThrow('has format 3');
});
