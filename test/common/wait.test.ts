import { once } from 'node:events';
import { expect, test } from 'vitest';
import { withDeadline } from '../../src/common/wait.ts';

const untilAborted = async (signal: AbortSignal) => {
  if (!signal.aborted) await once(signal, 'abort');
  return signal.reason;
};

test('a deadline ends the work', async () => {
  expect(await withDeadline(5, new AbortController().signal, untilAborted)).toEqual(new Error('No answer in 0.005 s'));
});

test('a stop ends it sooner, whether it comes before or during it', async () => {
  expect(await withDeadline(1e9, AbortSignal.abort('before'), untilAborted)).toBe('before');
  const stop = new AbortController();
  const working = withDeadline(1e9, stop.signal, untilAborted);
  stop.abort('during');
  expect(await working).toBe('during');
});

test('a later stop does not reach work that has ended', async () => {
  const stop = new AbortController();
  const signal = await withDeadline(1e9, stop.signal, async (limited) => limited);
  stop.abort();
  expect(signal.aborted).toBe(false);
});
