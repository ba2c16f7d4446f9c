import { once } from 'node:events';
import http, { type RequestListener } from 'node:http';
import https from 'node:https';
import { type AddressInfo, connect } from 'node:net';
import { pipeline } from 'node:stream';
import { text } from 'node:stream/consumers';
import { readFileSync } from 'node:fs';
import type { TLSSocket } from 'node:tls';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { describe, expect, onTestFinished, test } from 'vitest';
import { type BodySource, HttpClient, type HttpRequest } from '../../src/http/client.ts';
import { noise } from '../support/rig.ts';
import { stubEnv } from '../support/s3/harness.ts';
import { startS3 } from '../support/s3/server.ts';
import { scratch } from '../support/scratch.ts';
import { makeCertificates } from '../support/tls.ts';

async function listen(listener: RequestListener) {
  const server = http.createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return { server, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

const lengthOf = ({ body }: Partial<HttpRequest>) =>
  typeof body === 'function' && { 'content-length': body === endless ? 2 ** 40 : 'onetwo'.length };

function clientOf(url: string, ca?: Buffer) {
  const client = new HttpClient(new URL(url), ca);
  onTestFinished(() => client.close());
  const { signal } = new AbortController();
  return (request: Partial<HttpRequest> = {}) =>
    client.request({
      method: 'PUT',
      path: '/a',
      signal,
      ...request,
      headers: { ...lengthOf(request), ...request.headers },
    });
}

const echo: RequestListener = async (request, response) => response.end(await text(request));
const endless: BodySource = async (write) => {
  for (const chunk = Buffer.alloc(65_536); ;) await write(chunk);
};

test('a streamed body arrives, and its signal does not keep the request', async () => {
  const send = clientOf((await listen(echo)).url);
  const { signal } = new AbortController();
  async function sendWords() {
    const body: BodySource = async (write) => {
      for (const word of ['one', 'two']) await write(Buffer.from(word));
    };
    expect((await send({ body, signal })).body.toString()).toBe('onetwo');
    return new WeakRef(body);
  }
  const body = await sendWords();
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  await expect.poll(() => (collect(), body.deref() === undefined)).toBe(true);
  expect(signal.aborted).toBe(false);
});

test('a new connection resumes the TLS session of an earlier one', async () => {
  const { key, cert, ca } = await makeCertificates(scratch());
  const server = https.createServer({ key, cert }, ({ socket }, response) => {
    response.setHeader('connection', 'close').end(`resumed: ${(socket as TLSSocket).isSessionReused()}`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const send = clientOf(`https://127.0.0.1:${(server.address() as AddressInfo).port}`, Buffer.from(ca));
  expect(`${(await send()).body}`).toBe('resumed: false');
  expect(`${(await send()).body}`).toBe('resumed: true');
});

test('a reset of a pooled connection is retried once, and of a new one never', async () => {
  const resets = [true, false, true, false, true, true];
  const { url } = await listen((request, response) => (resets.shift() ? response.destroy() : echo(request, response)));
  const send = clientOf(url);
  await expect(send()).rejects.toMatchObject({ kind: 'outage' });
  await send();
  expect((await send({ body: Buffer.from('again') })).body.toString()).toBe('again');
  await expect(send()).rejects.toMatchObject({ kind: 'outage' });
  expect(resets).toEqual([]);
});

test('a reply that trickles in shows that the server is alive', async () => {
  let finish = () => {};
  const { url } = await listen((_, response) => {
    response.write(' ');
    finish = () => response.writableEnded || response.end('done');
  });
  expect((await clientOf(url)({ alive: () => finish() })).body.toString()).toBe(' done');
});

test('a refused connection is an outage, and ends the body', async () => {
  const { server, url } = await listen(echo);
  await once(server.close(), 'close');
  await expect(clientOf(url)({ body: endless })).rejects.toMatchObject({ kind: 'outage' });
});

test('an early reply ends the body', async () => {
  const { url } = await listen((_, response) => response.writeHead(403).end());
  expect(await clientOf(url)({ body: endless })).toMatchObject({ status: 403 });
});

test('a body that waits for consent is not sent to a server that refuses', async () => {
  const { server, url } = await listen(echo);
  server.on('checkContinue', (_, response) => response.writeHead(412).end());
  let started = false;
  const body = async () => void (started = true);
  expect(await clientOf(url)({ body, headers: { expect: '100-continue' } })).toMatchObject({ status: 412 });
  expect(started).toBe(false);
});

test('an abort during a stalled write throws its reason', async () => {
  const stop = new AbortController();
  const reason = new Error('stop');
  const { url } = await listen(() => stop.abort(reason));
  await expect(clientOf(url)({ body: endless, signal: stop.signal })).rejects.toBe(reason);
});

test('an error from the body or the download comes through unchanged', async () => {
  const send = clientOf((await listen((_, response) => response.write('text'))).url);
  const error = new Error('unreadable');
  await expect(send({ body: () => Promise.reject(error) })).rejects.toBe(error);
  await expect(send({ download: () => Promise.reject(error) })).rejects.toBe(error);
});

test.each<[string, RequestListener]>([
  ['is cut short', (_, response) => response.write('half', () => response.destroy())],
  ['is too large', (_, response) => response.write(Buffer.alloc(2 ** 21))],
])('a reply that %s is an outage', async (_, listener) => {
  await expect(clientOf((await listen(listener)).url)()).rejects.toMatchObject({ kind: 'outage' });
});

test('a reply with no length ends with its connection, and one to HEAD has no body', async () => {
  const { url } = await listen(({ method, socket }, response) =>
    method === 'HEAD'
      ? response.writeHead(200, { 'content-length': 9 }).end()
      : socket.end('HTTP/1.0 200 OK\r\n\r\nall'),
  );
  const send = clientOf(url);
  expect(await send({ method: 'HEAD' })).toMatchObject({ headers: { 'content-length': '9' } });
  expect(String((await send({ method: 'GET' })).body)).toBe('all');
});

test('a slow taker gets a large download whole and in order, and the connection serves again', async () => {
  const content = noise(3_000_000);
  const { server, url } = await listen((_, response) => response.end(content));
  let connections = 0;
  server.on('connection', () => connections++);
  const send = clientOf(url);
  const chunks: Buffer[] = [];
  const download = (chunk: Buffer) => {
    chunks.push(Buffer.from(chunk));
    return new Promise<void>((resolve) => setImmediate(resolve));
  };
  for (let round = 0; round < 2; round++) await send({ method: 'GET', download });
  expect([Buffer.concat(chunks).equals(Buffer.concat([content, content])), connections]).toEqual([true, 1]);
});

test('text cannot break out of a header or a path', async () => {
  const send = clientOf((await listen(echo)).url);
  await expect(send({ headers: { note: 'a\r\nother: b' } })).rejects.toThrow('The header note holds a character');
  await expect(send({ path: '/a b' })).rejects.toThrow('not percent-encoded');
});

test('a certificate that is not trusted is an outage', async () => {
  const origin = await startS3({ tls: true });
  onTestFinished(origin.close);
  await expect(clientOf(origin.url)()).rejects.toMatchObject({
    kind: 'outage',
    message: expect.stringContaining('certificate'),
  });
  expect(origin.requests).toEqual([]);
});

describe('a proxy', () => {
  const BASIC = `Basic ${btoa('user:p@ss')}`;

  async function startProxy() {
    const seen: string[] = [];
    const note = ({ method, url, headers }) => seen.push(`${method} ${url} ${headers['proxy-authorization']}`);
    const { server, url } = await listen((request, response) => response.end(String(note(request))));
    server.on('connect', (request, socket) => {
      note(request);
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      pipeline(socket, connect(Number(request.url!.split(':')[1]), '127.0.0.1'), socket, () => {});
    });
    return { seen, url: url.replace('//', '//user:p%40ss@') };
  }

  test.each(['HTTPS_PROXY', 'https_proxy', 'ALL_PROXY'])('in %s carries TLS in one tunnel', async (variable) => {
    const [proxy, origin] = [await startProxy(), await startS3({ tls: true })];
    onTestFinished(origin.close);
    stubEnv({ [variable]: proxy.url });
    const send = clientOf(origin.url, readFileSync(origin.caFile!));
    await send();
    await send();
    expect(origin.requests).toHaveLength(2);
    expect(proxy.seen).toEqual([`CONNECT ${new URL(origin.url).host} ${BASIC}`]);
  });

  test('in HTTP_PROXY forwards plain HTTP, except to the hosts in NO_PROXY', async () => {
    const [proxy, { url }] = [await startProxy(), await listen(echo)];
    stubEnv({ HTTP_PROXY: proxy.url });
    await clientOf(url)();
    stubEnv({ NO_PROXY: 'localhost,127.0.0.1' });
    await clientOf(url)();
    expect(proxy.seen).toEqual([`PUT ${url}/a ${BASIC}`]);
  });

  test('that refuses a tunnel is named in the error', async () => {
    const { server, url } = await listen(echo);
    server.on('connect', (_, socket) => socket.end('HTTP/1.1 407 No\r\n\r\n'));
    stubEnv({ HTTPS_PROXY: url.replace('//', '//user:secret@') });
    const failure = `Connection to 127.0.0.1:9 through proxy ${new URL(url).host} failed: the proxy answered 407`;
    await expect(clientOf('https://127.0.0.1:9')()).rejects.toMatchObject({ kind: 'outage', message: failure });
  });

  test('of another kind is refused without its password', () => {
    stubEnv({ ALL_PROXY: 'socks5://user:secret@127.0.0.1:9' });
    expect(() => clientOf('https://127.0.0.1:9')).toThrow(/^(?!.*secret).*must be an http/);
  });
});

test('a download that fails on its last piece does not hold up the next request', async () => {
  let replies = 0;
  const { url } = await listen((_, response) => {
    response.write('re');
    response.end('ply', () => replies++);
  });
  const request = clientOf(url);
  const download = () =>
    expect
      .poll(() => replies)
      .toBe(1)
      .then(() => Promise.reject(new Error('paused')));
  await expect(request({ method: 'GET', download })).rejects.toThrow('paused');
  expect(String((await request({ method: 'GET' })).body)).toBe('reply');
});

test('a reply to HEAD needs no length to keep its connection', async () => {
  const { server, url } = await listen((_, response) => response.writeHead(404).end());
  let connections = 0;
  server.on('connection', () => connections++);
  const send = clientOf(url);
  await send({ method: 'HEAD' });
  await send({ method: 'HEAD' });
  expect(connections).toBe(1);
});
