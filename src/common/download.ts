import type { OnReadOpts, Socket } from 'node:net';

/** The chunk is valid during the call only. */
export type Receive = (chunk: Buffer) => void;

/** Every socket reads into this, and each read is dealt with before the next. */
const READ_BUFFER = Buffer.allocUnsafeSlow(64 * 1024);

/** Socket options that read into a shared buffer. The stream interface would allocate for each chunk. */
export function readInto(receive: Receive): { onread: OnReadOpts } {
  const callback = (length: number): boolean => {
    receive(READ_BUFFER.subarray(0, length));
    return true;
  };
  return { onread: { buffer: READ_BUFFER, callback } };
}

/** Passes a socket's bytes to a consumer, with backpressure: the socket pauses while the consumer is behind. */
export class Download {
  /** Settles once the consumer has finished with every chunk so far. */
  consumed: Promise<unknown> | undefined;
  private queued = 0;

  constructor(
    private readonly write: (chunk: Buffer) => Promise<void> | void,
    private readonly fail: (error: unknown) => void,
  ) {}

  push(chunk: Buffer, socket: Socket): void {
    try {
      const writing = this.write(chunk);
      if (!writing) return;
      if (this.queued++ > 0) socket.pause();
      const caughtUp = writing.then(() => --this.queued === 0 && socket.resume());
      this.consumed = Promise.all([this.consumed, caughtUp]).then(() => undefined);
      this.consumed.catch(this.fail);
    } catch (error) {
      this.fail(error);
    }
  }
}
