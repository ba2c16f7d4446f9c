/** The process behind `startShapedLink`. It makes both network namespaces, which end with it, and carries their packets. */
import koffi from 'koffi';
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { constants, openSync, writeFileSync, writeSync } from 'node:fs';
import { LOOPBACK } from './processes.ts';
import { FAR_HOST, type Command, type Shape, type Traffic } from './shaped-link.ts';

const CLIENT = '10.0.117.2';
const [SOURCE_AT, DESTINATION_AT] = [12, 16];
const MTU = 1500;
const CLONE_NEWNET = 0x40000000;
const TUNSETIFF = 0x400454ca;
const IFF_TUN_NO_PI = 0x1001;

const libc = koffi.load(null);
const unshare = libc.func('int unshare(int)');
const ioctl = libc.func('int ioctl(int, unsigned long, void *)');
const read = libc.func('long read(int, void *, size_t)');

const [shape] = (await once(process, 'message')) as [Shape];
const bytesPerMs = shape.bitsPerSecond / 8000;
const queueBytes = shape.queueBytes ?? Math.max(64_000, bytesPerMs * shape.roundTripMs);
let firstPacketAt: number | undefined;
let isCut = false;

/** Moves this thread into a new namespace, whose only way out is a TUN device. */
function makeHost(...setup: string[]) {
  if (unshare(CLONE_NEWNET) < 0) throw new Error(`A network namespace needs root (errno ${koffi.errno()}).`);
  const device = openSync('/dev/net/tun', constants.O_RDWR | constants.O_NONBLOCK);
  const request = Buffer.alloc(40);
  request.write('wan0');
  request.writeUInt16LE(IFF_TUN_NO_PI, 16);
  if (ioctl(device, TUNSETIFF, request) < 0) throw new Error(`No TUN device could be made (errno ${koffi.errno()}).`);
  writeFileSync('/proc/sys/net/ipv4/conf/wan0/route_localnet', '1');
  const commands = [`link set wan0 mtu ${MTU} txqueuelen 10000 up`, ...setup];
  execFileSync('ip', ['-batch', '-'], { input: commands.join('\n') });
  return { device, namespace: `/proc/${process.pid}/fd/${openSync('/proc/thread-self/ns/net', 'r')}` };
}

function startDropouts(now: number) {
  if (shape.dropouts?.resets) {
    const { upMs, downMs } = shape.dropouts;
    // This thread stays in the server's namespace. The client learns of the loss once the link is back.
    const forget = () => execFileSync('ss', ['--kill', '--tcp', 'dst', CLIENT]);
    setTimeout(
      () => {
        setInterval(forget, upMs + downMs);
        forget();
      },
      upMs + downMs / 2,
    );
  }
  return now;
}

function isOut(now: number) {
  const { dropouts } = shape;
  return (
    isCut || (dropouts !== undefined && (now - firstPacketAt!) % (dropouts.upMs + dropouts.downMs) > dropouts.upMs)
  );
}

/** One direction: a drop-tail queue, the bottleneck, and then delay and loss. */
function carry(from: number, to: number, direction: string, translate: (packet: Buffer) => void) {
  const counts = { offered: 0, delivered: 0 };
  const inFlight: { packet: Buffer; dueAt: number }[] = [];
  const buffer = Buffer.alloc(MTU);
  let busyUntil = 0;
  let draws = 0;
  const draw = () =>
    createHash('md5').update(`${shape.seed} ${direction} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const schedule = () => setTimeout(deliver, inFlight[0]!.dueAt - performance.now());

  function accept(packet: Buffer) {
    const now = performance.now();
    firstPacketAt ??= startDropouts(now);
    counts.offered += packet.length;
    if (isOut(now) || (busyUntil - now) * bytesPerMs + packet.length > queueBytes) return;
    busyUntil = Math.max(busyUntil, now) + packet.length / bytesPerMs;
    if (shape.loss && draw() < shape.loss) return;
    if (inFlight.push({ packet: Buffer.from(packet), dueAt: busyUntil + shape.roundTripMs / 2 }) === 1) schedule();
  }

  function deliver() {
    const now = performance.now();
    while (inFlight[0] && inFlight[0].dueAt <= now) {
      const { packet } = inFlight.shift()!;
      translate(packet);
      if (!isOut(now)) counts.delivered += writeSync(to, packet);
    }
    if (inFlight.length > 0) schedule();
  }

  const poll = koffi.node.poll(from, { readable: true }, () => {
    for (let length; (length = read(from, buffer, MTU)) > 0;) {
      // The kernel also sends IPv6 router solicitations, which belong to no client.
      if (buffer[0]! >> 4 === 4) accept(buffer.subarray(0, length));
    }
  });
  // This also keeps the handle from the garbage collector, which would end the polling.
  process.on('exit', () => poll.close());
  return counts;
}

// CUBIC is Linux's default, which this machine may have changed.
const client = makeHost(`address add ${CLIENT}/32 dev wan0 scope global`, 'route add default dev wan0 congctl cubic');
const server = makeHost('link set lo up', `route add ${CLIENT} dev wan0 src ${LOOPBACK} congctl cubic`);
const [loopback, farHost] = [LOOPBACK, FAR_HOST].map((address) => address.split('.').map(Number));
const traffic: Traffic = {
  up: carry(client.device, server.device, 'up', (packet) => packet.set(loopback!, DESTINATION_AT)),
  down: carry(server.device, client.device, 'down', (packet) => packet.set(farHost!, SOURCE_AT)),
};

process.on('disconnect', () => process.exit());
process.on('message', (command: Command) => {
  isCut = command.cut ?? isCut;
  process.send!(traffic);
});
process.send!({ client: client.namespace, server: server.namespace });
