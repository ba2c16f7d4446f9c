const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Like `addEventListener`, at a fraction of its cost where one signal serves many short calls. Returns the function
 * that stops listening. Node 20 and 22 would then never collect a signal from `AbortSignal.any`: see `withDeadline`.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const all = listeners.get(signal) ?? listenTo(signal);
  all.add(listener);
  return () => all.delete(listener);
}

function listenTo(signal: AbortSignal): Set<() => void> {
  const all = new Set<() => void>();
  listeners.set(signal, all);
  signal.addEventListener('abort', () => all.forEach((listener) => listener()));
  return all;
}
