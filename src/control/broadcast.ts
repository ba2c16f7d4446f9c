import { randomInt } from 'node:crypto';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import type { Unsubscribe } from '../protocol/bus.ts';
import type { Publisher } from '../protocol/publisher.ts';
import { readRequest } from './request.ts';

/** Every component of the device receives a broadcast, so each answers after a random delay. */
const JITTER_MS = 2000;
const COOLDOWN_MS = 5000;

/** Calls `republish` shortly after each broadcast of `verb`, but not again within five seconds. */
export async function serveBroadcast(
  { bus, topics }: Publisher,
  verb: string,
  republish: () => void,
): Promise<Unsubscribe> {
  let acceptedAt = -Infinity;
  let timer: NodeJS.Timeout | undefined;
  const unsubscribe = await bus.subscribe(topics.broadcast(verb), (topic, payload) => {
    try {
      if (performance.now() - acceptedAt < COOLDOWN_MS || !readRequest(verb, payload, 'protobuf')) return;
      acceptedAt = performance.now();
      timer = setTimeout(republish, randomInt(JITTER_MS));
    } catch (error) {
      log.debug(`Ignored a message on ${topic}: ${messageOf(error)}`);
    }
  });
  return () => {
    clearTimeout(timer);
    unsubscribe();
  };
}
