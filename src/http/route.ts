import { once } from 'node:events';
import { connect as connectTcp, isIP, type OnReadOpts, type Socket } from 'node:net';
import { urlToHttpOptions } from 'node:url';
import { getProxyForUrl } from 'proxy-from-env';
import { Fault } from '../engine/destination.ts';
import { readInto, type Receive } from '../common/download.ts';
import { connectResuming, secureContextFor } from '../common/tls.ts';
import { AddressOrder } from '../net/connect.ts';
import type { Track } from '../net/traffic.ts';

/** How to connect to one origin: directly, or through the proxy that the environment names for it. */
export interface Route {
  /** For messages. */
  readonly name: string;
  /** What goes before the path in a request line. */
  readonly pathPrefix: string;
  /** Header lines that every request needs. */
  readonly headerLines: string;
  /** The socket may still be connecting. */
  dial(receive: Receive, signal: AbortSignal, track: Track): Socket | Promise<Socket>;
}

type Dial = (options: { onread?: OnReadOpts; socket?: Socket }) => Socket;

/** Node's default would send a TCP keep-alive every second, which a metered link pays for. */
const KEEP_ALIVE_MS = 30_000;

export function routeTo(origin: URL, ca: Buffer | undefined): Route {
  const proxy = proxyFor(origin);
  const toOrigin = dialler(origin, ca);
  if (!proxy) return { name: origin.host, pathPrefix: '', headerLines: '', dial: straight(toOrigin) };

  const name = `${origin.host} through proxy ${proxy.host}`;
  const toProxy = dialler(proxy, undefined);
  const { auth } = urlToHttpOptions(proxy);
  const headerLines = auth ? `proxy-authorization: Basic ${Buffer.from(auth).toString('base64')}\r\n` : '';
  // Proxies commonly refuse to tunnel to any port but 443, so plain HTTP is forwarded instead.
  if (origin.protocol === 'http:') {
    return { name, pathPrefix: origin.origin, headerLines, dial: straight(toProxy) };
  }
  const dial: Route['dial'] = async (receive, signal, track) => {
    const socket = toProxy({});
    track(socket);
    return toOrigin({ socket: await tunnel(socket, origin, headerLines, signal) }).on('data', receive);
  };
  return { name, pathPrefix: '', headerLines: '', dial };
}

function straight(dial: Dial): Route['dial'] {
  return (receive, _signal, track) => {
    const socket = dial(readInto(receive));
    track(socket);
    return socket;
  };
}

function dialler(peer: URL, ca: Buffer | undefined): Dial {
  const secure = peer.protocol === 'https:';
  const host = urlToHttpOptions(peer).hostname ?? '';
  const order = new AddressOrder();
  const address = { lookup: order.lookup, host, port: Number(peer.port) || (secure ? 443 : 80) };
  const tune = (socket: Socket): Socket => order.learnFrom(socket).setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS);
  if (!secure) return ({ onread }) => tune(connectTcp({ ...address, onread }));

  const tls = { ...address, secureContext: secureContextFor({ ca }), servername: isIP(host) ? undefined : host };
  // Resuming a TLS session avoids sending the certificates again.
  let session: Buffer | undefined;
  return (options) =>
    tune(connectResuming({ ...tls, ...options }, session))
      .on('session', (ticket: Buffer) => (session = ticket))
      .on('error', () => (session = undefined));
}

async function tunnel(socket: Socket, origin: URL, headerLines: string, signal: AbortSignal): Promise<Socket> {
  const target = `${origin.hostname}:${origin.port || 443}`;
  socket.write(`CONNECT ${target} HTTP/1.1\r\nhost: ${target}\r\n${headerLines}\r\n`);
  socket.once('end', () => socket.destroy(new Error('the proxy hung up')));
  try {
    let reply = '';
    while (!reply.includes('\r\n\r\n') && reply.length < 16_384)
      reply += String(await once(socket, 'data', { signal }));
    const status = /^HTTP\/1\.\d (\d+)/.exec(reply)?.[1] ?? 'nonsense';
    if (!status.startsWith('2')) throw new Error(`the proxy answered ${status}`);
    return socket.removeAllListeners('end');
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

function proxyFor(origin: URL): URL | undefined {
  const proxy = getProxyForUrl(origin.href);
  if (!proxy) return undefined;
  if (/^https?:/i.test(proxy) && URL.canParse(proxy)) return new URL(proxy);
  // The value may hold a password, so it is not quoted.
  throw new Fault('outage', 'The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http:// or https:// URL');
}
