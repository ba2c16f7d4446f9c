import { stat } from '../../src/fs/calls.ts';
import { expect, test, vi } from 'vitest';
import { connectivityOf } from '../../src/telemetry/connectivity.ts';
import { scratch } from '../support/scratch.ts';

vi.mock('../../src/fs/calls.ts', { spy: true });

test('a directory that hangs is not connected, and ties up one call however often it is asked about', async () => {
  const settings = { instances: [{ id: 'a', ingress: { path: scratch() } }], invalid: [] };
  let answer;
  vi.mocked(stat).mockReturnValueOnce(new Promise((resolve) => (answer = resolve)));
  const reports = await Promise.all([connectivityOf(settings), connectivityOf(settings)]);
  expect(reports.flat()).toMatchObject([{ connected: false }, { connected: false }]);
  expect(stat).toHaveBeenCalledTimes(1);

  answer({ isDirectory: () => false });
  await expect.poll(() => connectivityOf(settings)).toMatchObject([{ connected: true }]);
});
