import { setTimeout as delay } from 'node:timers/promises';

const LONGEST_WAIT_MS = 1000;

/** One upload that finds out what the store does, while the others hold back briefly to gain by it. */
export class Trial {
  /** Set while a trial runs. It resolves when that ends, or sooner on a slow link. */
  running: Promise<unknown> | undefined;

  run<Result>(upload: Promise<Result>): Promise<Result> {
    const over = Promise.allSettled([upload]).then(() => (this.running = undefined));
    this.running = Promise.race([over, delay(LONGEST_WAIT_MS, undefined, { ref: false })]);
    return upload;
  }
}
