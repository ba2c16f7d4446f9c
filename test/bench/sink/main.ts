/** The sink's process. Its first message sets it up; each later one, unless a peek, takes a report and starts afresh. */
import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import { listen } from '../../support/processes.ts';
import { serveHttp } from './http.ts';
import { S3Sink } from './s3.ts';
import type { SinkOptions, SinkReport } from './start.ts';

const [{ tls, roundTripMs = 0, port, keepIn }] = (await once(process, 'message')) as [SinkOptions];

const fresh = () => ({
  bucket: new S3Sink((bytes): void => count(current.bodies, bytes), keepIn !== undefined),
  requests: 0,
  traffic: [] as number[],
  bodies: [] as number[],
  firstByteAt: 0,
  cpu: process.cpuUsage(),
});
let current = fresh();

function count(series: number[], { length }: Buffer) {
  const now = performance.now();
  const slot = Math.floor((now - (current.firstByteAt ||= now)) / 100);
  series[slot] = (series[slot] ?? 0) + length;
}

function accept(socket: Socket) {
  socket.on('data', (bytes: Buffer) => count(current.traffic, bytes));
  serveHttp(
    socket,
    (request) => {
      current.requests++;
      return current.bucket.begin(request);
    },
    roundTripMs,
  );
}

process.on('disconnect', () => process.exit());
process.on('message', ({ peek }: { peek?: boolean }) => {
  if (peek) return void process.send!(current.requests > 0);
  const { user, system } = process.cpuUsage(current.cpu);
  if (keepIn) current.bucket.writeTo(keepIn);
  process.send!({
    objects: new Map([...current.bucket.objects].map(([key, { size, crc }]) => [key, { size, crc }])),
    arrivals: current.bucket.arrivals,
    unfinishedUploads: current.bucket.uploads.size,
    requests: current.requests,
    bytesPer100Ms: Array.from(current.traffic, (bytes) => bytes ?? 0),
    fileBytesPer100Ms: Array.from(current.bodies, (bytes) => bytes ?? 0),
    cpuSeconds: (user + system) / 1e6,
  } satisfies SinkReport);
  current = fresh();
});
const server = tls ? createTlsServer({ key: tls.key, cert: tls.cert }, accept) : createServer(accept);
process.send!(await listen(server, port));
