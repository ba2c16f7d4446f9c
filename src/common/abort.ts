import { setMaxListeners } from 'node:events';

/** Calls `listener` when `signal` aborts. Returns the function that stops listening. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  // One signal may serve hundreds of concurrent requests, which Node would report as a leak.
  setMaxListeners(0, signal);
  signal.addEventListener('abort', listener);
  return () => signal.removeEventListener('abort', listener);
}
