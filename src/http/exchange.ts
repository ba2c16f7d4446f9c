import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { onAbort } from '../common/wait.ts';
import type { Write } from '../engine/destination.ts';
import { Download } from '../common/download.ts';
import type { HttpConnection, ResponseListener } from './connection.ts';

/** Writes a body chunk by chunk. It runs again if the request is repeated. */
export type BodySource = (write: Write) => Promise<void>;

export interface HttpRequest {
  readonly method: string;
  /** With its query, already percent-encoded. */
  readonly path: string;
  /**
   * By lower-case name. A streamed body needs `content-length`; with `expect: '100-continue'` it waits briefly for the
   * server's 100.
   */
  readonly headers: OutgoingHttpHeaders;
  readonly body?: Buffer | BodySource;
  /**
   * Takes the body of a successful reply, which is otherwise collected. A chunk is valid during the call only: the
   * promise just holds back further reading.
   */
  readonly download?: Write;
  /** Called as each piece of a reply's body arrives. */
  readonly alive?: () => void;
  readonly signal: AbortSignal;
}

export interface HttpReply {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
}

/** The connection failed. `beforeReply` is true if no part of the reply had arrived. */
export class ConnectionLost extends Error {
  constructor(
    cause: unknown,
    readonly beforeReply: boolean,
  ) {
    super('The connection was lost', { cause });
  }
}

const MAX_REPLY_BYTES = 1024 * 1024;
const CONTINUE_WAIT_MS = 1000;
const NO_BODY = Buffer.alloc(0);

/** One request and its reply. It destroys the connection's socket unless that can be reused. */
export class Exchange implements ResponseListener {
  private status = 0;
  private headers: IncomingHttpHeaders = {};
  private keepAlive = false;
  private readonly chunks: Buffer[] = [];
  private collected = 0;
  private sentAll = false;
  private ended = false;
  /** The caller may close its file as soon as we settle, so we wait for these. */
  private sending: Promise<void> | undefined;
  private download: Download | undefined;
  private wakeSender: (() => void) | undefined;
  private ignoreAbort: (() => void) | undefined;

  constructor(
    private readonly connection: HttpConnection,
    private readonly request: HttpRequest,
    private readonly resolve: (reply: HttpReply) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  start(head: string): void {
    const { connection, request } = this;
    const { body = NO_BODY, signal } = request;
    connection.listen(this);
    this.ignoreAbort = onAbort(signal, () => this.fail(signal.reason));
    if (typeof body === 'function') {
      this.sending = this.stream(head, body).catch((error: unknown) => this.fail(error));
      return;
    }
    // One write is one TLS record and one packet.
    const message = connection.writeBuffer(head.length + body.length);
    body.copy(message, message.write(head, 'latin1'));
    connection.socket.write(message);
    this.sentAll = true;
  }

  onHead(status: number, headers: IncomingHttpHeaders, keepAlive: boolean): boolean {
    if (status === 100 && this.request.headers.expect && !this.connection.socket.writableLength) this.wakeSender?.();
    if (status < 200) return true;
    if (status < 300 && !this.sentAll) this.onLost(new Error(`it answered ${status} before the file was sent`));
    this.status = status;
    this.headers = headers;
    this.keepAlive = keepAlive;
    return this.request.method === 'HEAD' || status === 204 || status === 304;
  }

  onBody(chunk: Buffer): void {
    const { download, alive } = this.request;
    alive?.();
    if (download && this.status < 300) {
      this.download ??= new Download(download, (error) => this.fail(error));
      return this.download.push(chunk, this.connection.socket);
    }
    this.chunks.push(Buffer.from(chunk));
    this.collected += chunk.length;
    if (this.collected > MAX_REPLY_BYTES) this.onLost(new Error('the reply is larger than 1 MiB'));
  }

  onEnd(): void {
    const { status, headers, chunks } = this;
    if (status === 0) return;
    const body = chunks.length > 0 ? Buffer.concat(chunks) : NO_BODY;
    this.end(this.keepAlive && this.sentAll, () => this.resolve({ status, headers, body }));
  }

  onLost(cause: unknown): void {
    this.fail(new ConnectionLost(cause, this.status === 0));
  }

  private fail(error: unknown): void {
    this.end(false, () => this.reject(error));
  }

  private end(reusable: boolean, settle: () => void): void {
    if (this.ended) return;
    this.ended = true;
    this.ignoreAbort?.();
    this.connection.listen(undefined);
    if (!reusable) this.connection.socket.destroy();
    if (!this.sending && !this.download?.consumed) return settle();
    this.wakeSender?.();
    Promise.all([this.sending, this.download?.consumed]).then(settle, (error: unknown) => {
      // A consumer that failed on the last chunk may have left the socket paused.
      this.connection.socket.destroy();
      this.reject(error);
    });
  }

  private async stream(head: string, body: BodySource): Promise<void> {
    const { socket } = this.connection;
    const { expect, 'content-length': length } = this.request.headers;
    let left = Number(length);
    socket.write(head, 'latin1');
    if (expect) await this.until((proceed) => setTimeout(proceed, CONTINUE_WAIT_MS).unref());
    await body((chunk) => {
      left -= chunk.length;
      this.sentAll = left === 0;
      // A failed write is left waiting: the socket's own error follows, and ends the exchange.
      return this.until((proceed) => socket.write(chunk, (error) => error ?? proceed()));
    });
    if (left !== 0) throw new Error('The body is not as long as its content-length');
    this.sentAll = true;
  }

  private until(start: (proceed: () => void) => unknown): Promise<void> {
    return new Promise((resolve, reject) => {
      const cutShort = (): boolean => this.ended && !this.sentAll;
      this.wakeSender = () => (cutShort() ? reject(new Error('The exchange ended before its body')) : resolve());
      if (this.ended) this.wakeSender();
      else start(this.wakeSender);
    });
  }
}
