import { setMaxListeners } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';

/** Calls `listener` when `signal` aborts. Returns the function that stops listening. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  // One signal may serve hundreds of concurrent requests, which Node would report as a leak.
  setMaxListeners(0, signal);
  signal.addEventListener('abort', listener);
  return () => signal.removeEventListener('abort', listener);
}

/** Sleeps for `ms`. Resolves early, without an error, when `signal` aborts. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  await Promise.allSettled([delay(ms, undefined, { signal })]);
}

/** Waits for `work`, but gives undefined after `ms`. The work itself goes on. */
export function atMost<Result>(ms: number, work: Promise<Result>): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(undefined), ms);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/**
 * Runs `work` with a signal that aborts when `signal` does, or after `ms`. Inside `AbortSignal.any`, Node 20 may
 * collect an `AbortSignal.timeout` before it fires.
 */
export async function withDeadline<Result>(
  ms: number,
  signal: AbortSignal,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const controller = new AbortController();
  const follow = (): void => controller.abort(signal.reason);
  const ignoreAbort = onAbort(signal, follow);
  const timer = setTimeout(() => controller.abort(new Error(`No answer in ${ms / 1000} s`)), ms);
  if (signal.aborted) follow();
  try {
    return await work(controller.signal);
  } finally {
    clearTimeout(timer);
    ignoreAbort();
  }
}

/** Marks a promise as handled and returns it, for work that is never awaited if other work fails first. */
export function inBackground<Value>(work: Promise<Value>): Promise<Value> {
  work.catch(() => undefined);
  return work;
}
