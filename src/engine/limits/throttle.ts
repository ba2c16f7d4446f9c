import { setTimeout as delay } from 'node:timers/promises';
import type { Budget, Spender } from './budget.ts';

const LEAST_BREADTH = 2;
/** Enough for a transfer to reach its next checkpoint. */
const CHECKPOINT_BYTES = 16 * 2 ** 20;

/** One instance's way through its own budget and the component's. */
export class Throttle {
  /** Time that transfers have spent waiting for a cap. */
  delayedMs = 0;
  /** Under a cap, how many files may be sending at once: no more than it takes to reach the cap. */
  private breadth = LEAST_BREADTH;
  private delayedMsAtTick = 0;
  private narrow = false;
  private readonly budgets: readonly Budget[];

  constructor(
    readonly own: Budget,
    readonly shared: Budget,
  ) {
    this.budgets = [own, shared];
  }

  /** Bytes per second. */
  get rate(): number {
    return Math.min(this.own.rate, this.shared.rate);
  }

  get allowanceLeft(): number {
    return Math.min(this.own.allowance?.left ?? Infinity, this.shared.allowance?.left ?? Infinity);
  }

  get unlimited(): boolean {
    return this.rate === Infinity && this.allowanceLeft === Infinity;
  }

  /** Whether another transfer would do more than share out the same bytes, and hold a slot while it waits. */
  admits(): boolean {
    // Another instance's large file may take hours, and must not keep the whole shared allowance to itself.
    const promise = this.own.spenders.size === 0 ? CHECKPOINT_BYTES : Infinity;
    if (this.own.unpromised() <= 0 || this.shared.unpromised(promise) <= 0) return false;
    if (this.rate === Infinity) return true;
    let sending = 0;
    for (const { bytesLeft } of this.own.spenders) if (bytesLeft > 0) sending++;
    this.narrow ||= sending >= this.breadth;
    return sending < this.breadth;
  }

  enter(spender: Spender): void {
    for (const { spenders } of this.budgets) spenders.add(spender);
  }

  leave(spender: Spender): void {
    for (const { spenders } of this.budgets) spenders.delete(spender);
  }

  /** Takes up to `wanted` bytes from the allowances, waits for the caps, and returns how many it took. */
  async pass(wanted: number, signal: AbortSignal): Promise<number> {
    const bytes = Math.min(wanted, this.own.slice, this.shared.slice);
    for (const { allowance } of this.budgets) allowance?.spend(bytes);
    for (const budget of this.budgets) {
      const wait = budget.reserve(bytes);
      if (wait < 1) continue;
      this.delayedMs += wait;
      await delay(wait, undefined, { signal });
    }
    return bytes;
  }

  tick(now: number): void {
    for (const budget of this.budgets) budget.tick(now);
    if (this.delayedMs > this.delayedMsAtTick) this.breadth = Math.max(LEAST_BREADTH, Math.floor(this.breadth * 0.9));
    else if (this.narrow) this.breadth *= 2;
    this.delayedMsAtTick = this.delayedMs;
    this.narrow = false;
  }
}
