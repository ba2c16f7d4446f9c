import { onAbort } from './wait.ts';
import { messageOf } from './errors.ts';
import { log } from './log.ts';

/** Reads a value afresh. `refresh` is set on all but the first read, and asks for other caches to be bypassed. */
export type CredentialSource<Value> = (refresh: boolean) => Promise<Value>;

/** The Java nucleus hands out the same credentials until five minutes before they expire. */
const RENEW_AHEAD_MS = 4 * 60_000;
const RENEW_INTERVAL_MS = 30_000;

/**
 * Caches a value until a server rejects it, and renews one that expires in the background. Concurrent callers share
 * one read, and a failed read is not cached.
 */
export class CredentialCache<Value> {
  private cached: { readonly value: Value; readonly expiresAt: number } | undefined;
  private reading: Promise<Value> | undefined;
  private readAt: number | undefined;

  constructor(
    private readonly source: CredentialSource<Value>,
    private readonly expiryOf: (value: Value) => Date | undefined = () => undefined,
  ) {}

  /** Our clock may be wrong, so an expired value is still used unless a renewal is under way. */
  async get(signal?: AbortSignal, now = Date.now()): Promise<Value> {
    const { cached, readAt = 0 } = this;
    if (cached && now > cached.expiresAt - RENEW_AHEAD_MS && performance.now() > readAt + RENEW_INTERVAL_MS) {
      this.read().catch((error: unknown) => log.debug(messageOf(error)));
    }
    if (cached && !(this.reading && now > cached.expiresAt)) return cached.value;
    if (!signal) return this.read();
    signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      const stopListening = onAbort(signal, () => reject(signal.reason as Error));
      void this.read().then(resolve, reject).finally(stopListening);
    });
  }

  /** Call when a server rejects the value. Given the `rejected` one, it keeps a newer value that has replaced it. */
  invalidate(rejected: Value | undefined = this.cached?.value): void {
    if (this.cached?.value === rejected) this.cached = undefined;
  }

  private read(): Promise<Value> {
    const refresh = this.readAt !== undefined;
    this.readAt = performance.now();
    return (this.reading ??= this.source(refresh)
      .then((value) => {
        this.cached = { value, expiresAt: this.expiryOf(value)?.getTime() ?? Infinity };
        return value;
      })
      .finally(() => (this.reading = undefined)));
  }
}
