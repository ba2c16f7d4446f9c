import dns from 'node:dns';
import { once } from 'node:events';
import net, { type AddressInfo } from 'node:net';
import { Worker } from 'node:worker_threads';
import { expect, onTestFinished, test, vi } from 'vitest';
import { AddressOrder, allowLongRoundTrips } from '../../src/net/connect.ts';

/** Connects to a name that has these addresses, and gives those that were tried. */
async function attempts(order: AddressOrder, port: number, addresses: string[], meanwhile = () => {}) {
  const found = addresses.map((address) => ({ address, family: net.isIP(address) }));
  const lookup = vi
    .spyOn(dns, 'lookup')
    .mockImplementation(((_host, _options, done) => setImmediate(done, null, found)) as never);
  const tried: string[] = [];
  const socket = order.learnFrom(net.connect({ host: 'store.test', port, lookup: order.lookup }));
  socket.on('connectionAttempt', (address) => [tried.push(address), setImmediate(meanwhile)]);
  await once(socket, 'connect').finally(() => [socket.destroy(), lookup.mockRestore()]);
  return tried;
}

test('an address whose handshake takes a second is reached at the first attempt', async () => {
  // While a server's queue is full the kernel drops a SYN, and the client repeats it a second later.
  const gate = new Int32Array(new SharedArrayBuffer(4));
  const server = new Worker(
    `const { parentPort, workerData } = require('node:worker_threads');
     const server = require('node:net').createServer((socket) => socket.on('error', () => {}));
     server.listen({ host: '127.0.0.1', port: 0, backlog: 1 }, () => {
       parentPort.postMessage(server.address().port);
       Atomics.wait(workerData, 0, 0);
     });`,
    { eval: true, workerData: gate },
  );
  onTestFinished(async () => void (await server.terminate()));
  const [port] = await once(server, 'message');
  const queued = [0, 1].map(() => net.connect(port, '127.0.0.1').on('error', () => {}));
  await Promise.all(queued.map((socket) => once(socket, 'connect')));

  allowLongRoundTrips();
  const open = () => [Atomics.store(gate, 0, 1), Atomics.notify(gate, 0)];
  expect(await attempts(new AddressOrder(), port, ['127.0.0.1', '127.0.0.2'], open)).toEqual(['127.0.0.1']);
});

test('the address that answered is tried first the next time', async () => {
  const server = net.createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  const { port } = server.address() as AddressInfo;
  const order = new AddressOrder();
  expect(await attempts(order, port, ['127.0.0.2', '127.0.0.1'])).toHaveLength(2);
  expect(await attempts(order, port, ['127.0.0.2', '127.0.0.1'])).toEqual(['127.0.0.1']);
});
