import { expect, it } from 'vitest';
import { SendWindow, type Mark } from '../../src/engine/transfer/send-window.ts';

const STEP_MS = 10;

/** Transfers share one bottleneck equally, and each is confirmed a round trip after its last byte. */
function simulate(
  window: SendWindow,
  { rate, rttMs, size, ms }: Record<'rate' | 'rttMs' | 'size' | 'ms', number>,
  from = 0,
) {
  const running = new Set<{ left: number; mark: Mark; doneAt: number }>();
  const result = { confirmed: 0, firstAt: Infinity, most: 0, last: 0 };
  for (let now = from; now < from + ms; now += STEP_MS) {
    while (running.size < 64 && window.admits(running.size, running.size * size)) {
      running.add({ left: size, mark: window.mark(now, running.size), doneAt: Infinity });
    }
    const sending = [...running].filter(({ left }) => left > 0);
    for (const flow of sending) if ((flow.left -= (rate * STEP_MS) / sending.length) <= 0) flow.doneAt = now + rttMs;
    result.most = Math.max(result.most, (result.last = running.size));
    for (const flow of running) {
      if (flow.doneAt > now) continue;
      running.delete(flow);
      window.confirmed(size, flow.mark, true, now);
      result.confirmed += size;
      result.firstAt = Math.min(result.firstAt, now);
    }
    window.tick(STEP_MS, Math.max(1, running.size) * size, true, undefined);
  }
  return result;
}

const uncapped = () => new SendWindow(() => Infinity);

it.for([
  { rate: 12.5, rttMs: 600, size: 1e6, most: 1 },
  { rate: 12.5, rttMs: 600, size: 1e5, most: 3 },
  { rate: 100, rttMs: 600, size: 7e5, most: 3 },
  { rate: 1250, rttMs: 60, size: 7e5, most: 6 },
])('fills a link of $rate kB/s with few files of $size bytes at once, and sends the first alone', (link) => {
  const ownMs = link.size / link.rate + link.rttMs;
  const { confirmed, firstAt, most } = simulate(uncapped(), { ...link, ms: 60 * ownMs });
  expect(confirmed / (link.rate * 60 * ownMs)).toBeGreaterThan(0.88);
  expect(firstAt).toBeLessThan(1.1 * ownMs);
  expect(most).toBeLessThanOrEqual(link.most);
});

it('reaches the ceiling of a fast, distant link in three round trips', () => {
  expect(simulate(uncapped(), { rate: 1e5, rttMs: 100, size: 6000, ms: 300 }).last).toBe(64);
});

it('shrinks when the link becomes slow', () => {
  const window = uncapped();
  expect(simulate(window, { rate: 1e5, rttMs: 100, size: 1e5, ms: 2000 }).last).toBe(64);
  expect(simulate(window, { rate: 12.5, rttMs: 100, size: 1e5, ms: 900_000 }, 2000).last).toBeLessThanOrEqual(3);
});

it('adds connections while TCP shows more throughput and no queue, and takes them away once it shows one', () => {
  const window = uncapped();
  const streamsAfter = ([acknowledged, rttMs, minRttMs = 100]: number[]) => {
    window.tick(600, 1e7, true, { alive: new Set(), acknowledged: acknowledged!, rttMs: rttMs!, minRttMs });
    return window.piecesEach(1e7, 1);
  };
  // The first is a proxy nearby, and the second a handshake.
  const samples = [
    [9e9, 1, 1],
    [2e3, 100],
    [2e4, 100],
    [4e4, 100],
    [4.1e4, 100],
    [8e4, 150],
    [8e4, 300],
  ];
  expect(samples.map(streamsAfter)).toEqual([1, 1, 2, 4, 4, 4, 2]);
});
