import { setTimeout as delay } from 'node:timers/promises';
import type { Budget, Spender } from './budget.ts';

/** Another instance's large file may take hours, so it has a claim on no more of the shared allowance than this. */
const SHARED_CLAIM_BYTES = 16 * 2 ** 20;

/** One instance's way through its own budget and the component's. */
export class Throttle {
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

  /** What a whole period allows. */
  get allowanceBytes(): number {
    return Math.min(this.own.allowance?.bytes ?? Infinity, this.shared.allowance?.bytes ?? Infinity);
  }

  get unlimited(): boolean {
    return this.rate === Infinity && this.allowanceLeft === Infinity;
  }

  /** What is left of the allowances once the other transfers under way have had their share. */
  available(asker?: Spender): number {
    const othersHere = this.own.spenders.size > (asker ? 1 : 0);
    const shared = this.shared.unpromised(asker, othersHere ? Infinity : SHARED_CLAIM_BYTES);
    return Math.min(this.own.unpromised(asker, Infinity), shared);
  }

  /** Milliseconds until the rate caps have made up for the overhead that was charged after it went. */
  overheadDueIn(): number {
    return Math.max(this.own.overheadDueIn(), this.shared.overheadDueIn());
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
      if (wait >= 1) await delay(wait, undefined, { signal });
    }
    return bytes;
  }

  /** Counts bytes that have gone or come already. */
  charge(sent: number, received: number): void {
    for (const budget of this.budgets) budget.charge(sent, received);
  }

  /** A payload needs this much, and must wait for the next period. */
  lacks(bytes: number): void {
    for (const { allowance } of this.budgets) allowance?.lacks(bytes);
  }

  tick(now: number): void {
    for (const budget of this.budgets) budget.tick(now);
  }
}
