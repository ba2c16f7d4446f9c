import { setTimeout as delay } from 'node:timers/promises';
import { atMost } from '../../common/wait.ts';
import type { Upload } from '../../engine/destination.ts';

const LONGEST_WAIT_MS = 1000;
const HEARTBEAT_MS = 200;

/** One upload that finds out what the store does, while the others hold back briefly to gain by it. */
export class Trial {
  /** Set while a trial runs. It resolves when that ends, or sooner on a slow link. */
  running: Promise<unknown> | undefined;
  private over: Promise<unknown> = Promise.resolve();

  run<Result>(upload: Promise<Result>): Promise<Result> {
    this.over = Promise.allSettled([upload]).then(() => (this.running = undefined));
    this.running = Promise.race([this.over, delay(LONGEST_WAIT_MS, undefined, { ref: false })]);
    return upload;
  }

  /** Waits however long it takes. That is not silence: the upload on trial has a time limit of its own. */
  async sitOut(upload: Upload): Promise<void> {
    while (this.running) {
      await atMost(HEARTBEAT_MS, this.over);
      upload.signal.throwIfAborted();
      upload.alive();
    }
  }
}
