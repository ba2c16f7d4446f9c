import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { NotAnswering, Share } from '../../src/fs/share.ts';

const probe = vi.hoisted(() => vi.fn());
vi.mock('node:fs/promises', () => ({ statfs: probe }));

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** A server that answers nothing until it is resumed. */
function stoppedServer() {
  let resume!: () => void;
  const resumed = new Promise<void>((resolve) => (resume = resolve));
  onTestFinished(resume);
  const call = vi.fn(() => resumed.then(() => 'late'));
  probe.mockImplementation(call);
  return { call, resume };
}

const outcomeOf = (call: Promise<unknown>) => call.catch((error: unknown) => error);

test('a hung share leaves threads to another, and all shares leave one to local disks', async () => {
  const { call } = stoppedServer();
  const flood = (share: Share) => Array.from({ length: 20 }, () => outcomeOf(share.run(call)));
  flood(new Share('/a'));
  await expect(new Share('/b').run(async () => 'answer')).resolves.toBe('answer');
  for (const point of ['/c', '/d', '/e', '/f', '/g', '/h']) flood(new Share(point));
  await vi.advanceTimersByTimeAsync(60_000);
  expect(call.mock.calls.length).toBeLessThan(Number(process.env.UV_THREADPOOL_SIZE ?? 4));
});

test('after a hang, late results are undone and nothing new starts until the calls under way have ended', async () => {
  const [{ call, resume }, share, undo, close] = [stoppedServer(), new Share('/a'), vi.fn(), vi.fn(async () => {})];
  const first = outcomeOf(share.run(call, undo));
  await vi.advanceTimersByTimeAsync(10_000);
  expect(await first).toBeInstanceOf(NotAnswering);
  await expect(share.run(async () => 'answer')).rejects.toThrow('/a does not answer');
  share.runEventually(close);
  await vi.advanceTimersByTimeAsync(60_000);
  expect(close).not.toHaveBeenCalled();

  resume();
  await vi.advanceTimersByTimeAsync(0);
  expect([undo.mock.calls, close.mock.calls.length]).toEqual([[['late']], 1]);
  await expect(share.run(async () => 'answer')).resolves.toBe('answer');
});

test('a slow call is waited for while the share answers probes', async () => {
  const { call, resume } = stoppedServer();
  probe.mockResolvedValue({});
  const flush = outcomeOf(new Share('/a').run(call));
  await vi.advanceTimersByTimeAsync(600_000);
  resume();
  expect(await flush).toBe('late');
});
