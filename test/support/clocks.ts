import { onTestFinished, vi } from 'vitest';

/** The clocks run on by themselves. The function returned moves them further, firing each interval on the way. */
export function fastClocks(now = Date.now()) {
  vi.useFakeTimers({ toFake: ['Date', 'performance', 'setInterval', 'clearInterval'], shouldAdvanceTime: true, now });
  onTestFinished(() => void vi.useRealTimers());
  return (ms: number) => void vi.advanceTimersByTime(ms);
}

/** Makes every back-off this share of its ceiling. */
export function fixJitter(share: number) {
  const spy = vi.spyOn(Math, 'random').mockReturnValue(share);
  onTestFinished(() => spy.mockRestore());
}
