import { expect, onTestFinished, test, vi } from 'vitest';
import { RequestWindow } from '../../src/destinations/sftp/window.ts';

/** The window after so many round trips of 600 ms on a link that it keeps as full as it may. */
function windowAfter(roundTrips: number, bytesPerSecond: number) {
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => void vi.useRealTimers());
  const window = new RequestWindow();
  for (let trip = 0; trip < roundTrips; trip++) {
    const sent = Math.min(window.bytes, 0.6 * bytesPerSecond);
    vi.advanceTimersByTime(600);
    window.answered(sent, 600);
  }
  return window.bytes;
}

test('a link of 100 kbit/s is never queued more than four seconds deep', () => {
  expect(windowAfter(1000, 12_500) / 12_500).toBeLessThan(4);
});

test('a distant link of 10 Mbit/s is full after seven round trips', () => {
  expect(windowAfter(7, 1_250_000)).toBeGreaterThan(0.6 * 1_250_000);
});
