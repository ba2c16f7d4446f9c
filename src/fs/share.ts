/**
 * A share is any mount whose calls wait for another process or machine: NFS, SMB, FUSE and the like. When its server
 * stops, each call holds a thread until the server is back. This module bounds how many threads that can be.
 */
import { statfs } from 'node:fs/promises';
import { exitAtOnce } from './libc.ts';

const POOL_SIZE = Number(process.env.UV_THREADPOOL_SIZE) || 4;
/** For all shares together. The rest of the pool is left to local disks, DNS and the store. */
const MAX_THREADS = Math.ceil((POOL_SIZE * 3) / 4);
/** From this many on, a share gets a thread only for its first call or its probe, so that others find one too. */
const CROWDED = Math.ceil(MAX_THREADS / 2);
const PROBE_EVERY_MS = 1000;
const SILENT_PROBES = 10;

let threads = 0;
/** The shares that have calls waiting for a thread, in the order of their turns. */
const turns = new Set<Share>();

/** The call may still take effect, but only before any later call on that share. */
export class NotAnswering extends Error {
  readonly code = 'ETIMEDOUT';

  constructor(mountPoint: string) {
    super(`The file system at ${mountPoint} does not answer`);
  }
}

interface Call {
  /** Never rejects. */
  start(): Promise<void>;
  /** Absent if nobody waits for the result. Such a call is made however long the share hangs. */
  readonly reject?: (error: Error) => void;
}

/** Runs the calls of one share, a few at a time. After ten seconds of silence they fail, until it answers again. */
export class Share {
  private waiting: Call[] = [];
  private readonly running = new Set<Call>();
  private probing = false;
  /** Probe intervals since the last answer. */
  private silence = 0;
  private hung = false;
  private watchdog: NodeJS.Timeout | undefined;

  constructor(readonly mountPoint: string) {}

  /** `undo` gets a result that came after the caller was told that the share does not answer. */
  run<Result>(call: () => Promise<Result>, undo?: (result: Result) => void): Promise<Result> {
    if (this.hung) return Promise.reject(new NotAnswering(this.mountPoint));
    return new Promise((resolve, reject) => {
      const settle = (result: Result): void => (this.hung ? undo?.(result) : resolve(result));
      this.enqueue({ start: () => call().then(settle, reject), reject });
    });
  }

  /** For a call that frees something. It must not reject. */
  runEventually(start: () => Promise<void>): void {
    this.enqueue({ start });
  }

  private enqueue(call: Call): void {
    this.waiting.push(call);
    this.watchdog ??= setInterval(() => this.checkSilence(), PROBE_EVERY_MS);
    turns.add(this);
    Share.dispatch();
  }

  private static dispatch(): void {
    for (const share of turns) {
      if (share.hung || threads >= (share.running.size === 0 ? MAX_THREADS : CROWDED)) continue;
      const call = share.waiting.shift();
      turns.delete(share);
      if (share.waiting.length > 0) turns.add(share);
      if (!call) continue;
      share.running.add(call);
      share.occupyThread(call.start(), () => share.running.delete(call));
    }
  }

  private occupyThread(work: Promise<unknown>, done: () => void): void {
    // Node joins its threads at exit, and would wait for this one for as long as the share hangs.
    if (threads++ === 0) process.on('exit', exitAtOnce);
    void work.then(() => {
      if (--threads === 0) process.off('exit', exitAtOnce);
      done();
      this.silence = 0;
      this.hung &&= this.running.size > 0;
      Share.dispatch();
    });
  }

  /** A slow call, such as a large flush, is told from a hung one by whether the share answers a probe meanwhile. */
  private checkSilence(): void {
    if (this.running.size === 0 && this.waiting.length === 0) {
      clearInterval(this.watchdog);
      this.watchdog = undefined;
    } else if (++this.silence >= SILENT_PROBES) {
      this.failCalls();
    } else if (this.silence > 1 && !this.probing && threads < MAX_THREADS) {
      this.probing = true;
      // An error is an answer too.
      this.occupyThread(Promise.allSettled([statfs(this.mountPoint)]), () => (this.probing = false));
    }
  }

  private failCalls(): void {
    // With none running, it is other shares that hold all the threads.
    this.hung = this.running.size > 0;
    for (const { reject } of [...this.running, ...this.waiting]) reject?.(new NotAnswering(this.mountPoint));
    this.waiting = this.waiting.filter(({ reject }) => !reject);
  }
}
