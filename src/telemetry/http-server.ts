import { createServer, type IncomingMessage, type Server } from 'node:http';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import type { Settings } from '../config/settings.ts';

const RETRY_MS = 2000;
const MAX_CONNECTIONS = 32;

export interface Page {
  readonly status: number;
  readonly text: string;
}

/** Serves a few plain-text pages. If the port cannot be bound, it logs that once and keeps trying. */
export class PageServer {
  private readonly server: Server;
  private retry: NodeJS.Timeout | undefined;

  constructor(
    what: string,
    { host, port }: { readonly host: string; readonly port: number },
    private readonly pages: ReadonlyMap<string, () => Page>,
  ) {
    const listen = (): void => void this.server.listen(port, host);
    this.server = createServer((request, response) => {
      const { status, text } = this.answer(request);
      // Prometheus wants the version of its format, which harms no other reader.
      response.writeHead(status, { 'content-type': 'text/plain; version=0.0.4; charset=utf-8' }).end(text);
    });
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on('listening', () => log.info(`Serving ${what} on ${host}:${port}`));
    this.server.on('error', (error) => {
      if (!this.retry) log.error(`Cannot serve ${what} on ${host}:${port}, and will keep trying: ${error.message}`);
      if (!this.server.listening) this.retry = setTimeout(listen, RETRY_MS);
    });
    listen();
  }

  close(): void {
    clearTimeout(this.retry);
    this.server.close().closeAllConnections();
  }

  private answer({ method, url = '' }: IncomingMessage): Page {
    const page = this.pages.get(url.replace(/\?.*/, ''));
    if (!page) return { status: 404, text: 'not found\n' };
    if (method !== 'GET' && method !== 'HEAD') return { status: 405, text: 'use GET\n' };
    try {
      return page();
    } catch (error) {
      log.warn(`Cannot answer ${url}: ${messageOf(error)}`);
      return { status: 500, text: 'failed; see the log\n' };
    }
  }
}

const OK: Page = { status: 200, text: 'ok\n' };

/** `notReadyReason` says why the component is not ready, if it is not. */
export function serveHealth(settings: Settings['health'], notReadyReason: () => string | undefined): PageServer {
  const readiness = (): Page => {
    const reason = notReadyReason();
    return reason === undefined ? OK : { status: 503, text: `${reason}\n` };
  };
  const pages = new Map([
    [settings.livenessPath, () => OK],
    [settings.readinessPath, readiness],
    [settings.startupPath, readiness],
  ]);
  return new PageServer('health probes', settings, pages);
}
