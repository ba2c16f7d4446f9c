import { codeOf, messageOf } from '../../common/errors.ts';
import { Fault } from '../../engine/destination.ts';
import { Exchange, LineLost, type HttpReply, type HttpRequest } from './exchange.ts';
import { Line } from './line.ts';
import { routeTo, type Route } from './route.ts';

export type { BodySource, HttpReply, HttpRequest } from './exchange.ts';

/** Servers and NAT tables forget an idle connection soon after this, not always with a word. */
const IDLE_LIMIT_MS = 15_000;
/** Anything else in a request's head could end its line early. */
const UNSAFE = /[^\t\x20-\x7e\x80-\xff]/;

/**
 * Keep-alive requests to one origin, straight over sockets: node:http costs as much CPU as all the rest of a small
 * file's upload. Any status is a reply, and a network failure is an outage. An abort throws the signal's reason, and
 * whatever `body` or `download` throws comes through unchanged.
 */
export class HttpClient {
  private readonly route: Route;
  private readonly lines = new Set<Line>();
  /** The one used last is last. */
  private idle: Line[] = [];
  private readonly sweeper = setInterval(() => this.closeIdle(IDLE_LIMIT_MS), IDLE_LIMIT_MS / 3).unref();

  /** `ca` replaces the certificates that Node trusts. */
  constructor(
    private readonly origin: URL,
    ca?: Buffer,
  ) {
    this.route = routeTo(origin, ca);
  }

  async request(request: HttpRequest): Promise<HttpReply> {
    const head = this.headOf(request);
    for (;;) {
      const line = this.takeIdle() ?? (await this.dial(request.signal));
      try {
        request.signal.throwIfAborted();
        const reply = await new Promise<HttpReply>((resolve, reject) => {
          new Exchange(line, request, resolve, reject).start(head);
        });
        line.used = true;
        return reply;
      } catch (error) {
        if (!(error instanceof LineLost)) throw error;
        const stale = line.used && error.silent && ['ECONNRESET', 'EPIPE'].includes(codeOf(error.cause) ?? '');
        if (!stale) throw this.outage(error.cause);
        // The server had closed it by the time we used it, and the other idle ones are at least as old.
        this.closeIdle(0);
      } finally {
        line.idleSince = performance.now();
        if (!line.socket.destroyed) this.idle.push(line);
      }
    }
  }

  close(): void {
    clearInterval(this.sweeper);
    for (const { socket } of this.lines) socket.destroy();
  }

  private headOf({ method, path, headers, body }: HttpRequest): string {
    if (/[^\x21-\x7e]/.test(path)) throw new Error('A request path is not percent-encoded');
    let head = `${method} ${this.route.pathPrefix}${path} HTTP/1.1\r\n${this.route.headerLines}`;
    for (const name in headers) {
      const value = headers[name]?.toString();
      if (value === undefined) continue;
      if (UNSAFE.test(name) || UNSAFE.test(value)) {
        throw new Error(`The header ${name} holds a character that HTTP does not allow`);
      }
      head += `${name}: ${value}\r\n`;
    }
    if (headers.host === undefined) head += `host: ${this.origin.host}\r\n`;
    if (headers['content-length'] === undefined && (body || method === 'PUT' || method === 'POST')) {
      if (typeof body === 'function') throw new Error('A streamed body needs a content-length');
      head += `content-length: ${body?.length ?? 0}\r\n`;
    }
    return `${head}\r\n`;
  }

  private takeIdle(): Line | undefined {
    let line = this.idle.pop();
    while (line?.socket.destroyed) line = this.idle.pop();
    return line;
  }

  private async dial(signal: AbortSignal): Promise<Line> {
    signal.throwIfAborted();
    const line = new Line();
    try {
      line.attach(await this.route.dial(line.receive, signal));
    } catch (error) {
      signal.throwIfAborted();
      throw this.outage(error);
    }
    this.lines.add(line);
    line.socket.on('close', () => this.lines.delete(line));
    return line;
  }

  private closeIdle(ageMs: number): void {
    const before = performance.now() - ageMs;
    for (const line of this.idle) if (line.idleSince <= before) line.socket.destroy();
    this.idle = this.idle.filter(({ socket }) => !socket.destroyed);
  }

  private outage(cause: unknown): Fault {
    return new Fault('outage', `Connection to ${this.route.name} failed: ${messageOf(cause)}`, { cause });
  }
}
