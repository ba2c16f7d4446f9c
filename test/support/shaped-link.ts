import { join } from 'node:path';
import { startWorker } from './worker.ts';

/**
 * How the client addresses the server's 127.0.0.1, since the product treats loopback as no link at all. The two
 * addresses have the same Internet checksum, so the shaper swaps them and changes nothing else in a packet.
 */
export const FAR_HOST = '10.0.117.1';

export interface Shape {
  /** Of IP packets, in each direction, for all connections together. */
  bitsPerSecond: number;
  roundTripMs: number;
  /** What may wait for the bottleneck. By default 64 kB, or what a round trip carries if that is more. */
  queueBytes?: number;
  /** The share of packets lost in each direction. `seed` decides which. */
  loss?: number;
  seed?: number;
  /** The link works and fails in turn, from its first packet on. With `resets`, no connection outlives a dropout. */
  dropouts?: { upMs: number; downMs: number; resets?: boolean };
}

/** Bytes of IP packets from the client (`up`) and to it: those that were sent, and those of them that arrived. */
export type Traffic = Record<'up' | 'down', { offered: number; delivered: number }>;

export interface Command {
  cut?: boolean;
}

export type ShapedLink = Awaited<ReturnType<typeof startShapedLink>>;

/**
 * Two new network namespaces, joined by a shaped link and to nothing else. What listens on 127.0.0.1 on the server's
 * side is reached at `FAR_HOST` from the client's side. It needs root and iproute2.
 */
export async function startShapedLink(shape: Shape) {
  const shaper = startWorker(join(import.meta.dirname, 'shaper.ts'));
  const { client, server } = await shaper.ask<{ client: string; server: string }>(shape);
  const send = (command: Command) => shaper.ask<Traffic>(command);
  return {
    /** These go before a command, to run it on that side. */
    onClient: ['nsenter', `--net=${client}`],
    onServer: ['nsenter', `--net=${server}`],
    traffic: () => send({}),
    /** Drops every packet, without a word to either side, until `restore`. */
    cut: () => send({ cut: true }),
    restore: () => send({ cut: false }),
    stop: shaper.stop,
  };
}
