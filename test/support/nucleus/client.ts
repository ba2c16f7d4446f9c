import { randomUUID } from 'node:crypto';
import { expect } from 'vitest';
import { decodeEnvelope, encodeEnvelope, type Envelope } from '../../../src/protocol/envelope.ts';
import { filterMatches } from '../../../src/protocol/topics.ts';

interface PubSub {
  readonly filters: string[];
  publish(topic: string, payload: Uint8Array): void;
  subscribe(filter: string, receive: (topic: string, payload: Buffer) => void): void;
}

export type Received = Envelope & { topic: string; bytes: number };

/** Another component on the device, which speaks ecv1. */
export function createClient(pubsub: PubSub, thingName: string) {
  /** Gives a list that grows with every message on the filter, decoded. */
  function listen(filter: string) {
    const received: Received[] = [];
    pubsub.subscribe(filter, (topic, payload) => {
      received.push({ topic, bytes: payload.length, ...decodeEnvelope(payload) });
    });
    return received;
  }

  /** Waits for the component to subscribe, sends a command, and gives the whole reply. */
  async function request(verb: string, payload: object = {}, { instance = '', component = 'FileReplicator' } = {}) {
    const topic = ['ecv1', thingName, component, instance, 'cmd', verb].filter(Boolean).join('/');
    await expect.poll(() => pubsub.filters.some((filter) => filterMatches(filter, topic))).toBe(true);
    const replyTo = `edgecommons/reply-${randomUUID()}`;
    const replies = listen(replyTo);
    const header = { name: verb, version: '1.0', uuid: randomUUID(), correlationId: randomUUID(), replyTo };
    pubsub.publish(topic, encodeEnvelope({ header, command: { verb, payload } }));
    await expect.poll(() => replies, { message: `a reply to ${verb}`, interval: 5 }).toHaveLength(1);
    expect(replies[0].header?.correlationId).toBe(header.correlationId);
    return replies[0];
  }

  const heard: [string, Buffer][] = [];
  const events: (Envelope['event'] & { topic: string; instance?: string })[] = [];
  pubsub.subscribe('ecv1/#', (topic, payload) => topic.includes('/evt/') && heard.push([topic, payload]));

  return {
    listen,
    request,
    /** Like `request`, but gives only the reply's `{ verb, ok, result, error }`. */
    command: async (...args: Parameters<typeof request>) => (await request(...args)).command!,
    /** Every event since the nucleus started, or those of one type. */
    events(type?: string) {
      for (const [topic, payload] of heard.splice(0)) {
        const { event, identity } = decodeEnvelope(payload);
        events.push({ topic, instance: identity?.instance, ...event! });
      }
      return events.filter((event) => type === undefined || event.type === type);
    },
  };
}
