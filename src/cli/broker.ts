/** Other devices' components, through an MQTT broker. */
import { randomUUID } from 'node:crypto';
import { messageOf, UsageError } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { sanitiseToken } from '../config/token.ts';
import type { Outcome } from '../control/dispatch.ts';
import { brokerAt, openMqttBus } from '../platform/mqtt/broker.ts';
import type { Bus } from '../protocol/bus.ts';
import { decodeEnvelope, encodeEnvelope, type Envelope } from '../protocol/envelope.ts';
import type { Address, Ask } from './address.ts';

/** A device's name is the levels of its topics before the component: `NAME`, or `ROOT/NAME`. */
export interface Broker {
  device(name: string): Ask;
  /** Subscribes to the keepalives and events of one device, or else of all. */
  listen(only: string | undefined, onMessage: (name: string, message: Envelope) => void): Promise<void>;
}

const CONNECT_MS = 5000;
const REPLY_MS = 10_000;

export async function openBroker({ broker = '', state, component, ca, cert, key }: Address): Promise<Broker> {
  if (state !== undefined) throw new UsageError('Give --state or --broker, not both');
  const { credentials, ...place } = brokerAt(broker);
  const password = credentials?.password ?? process.env.FILE_REPLICATOR_BROKER_PASSWORD;
  // The MQTT client's log lines would corrupt a table or JSON. Its failures are thrown as errors.
  log.level = 'FATAL';
  const bus = await openMqttBus({
    ...place,
    credentials: { ...credentials, password, caPath: ca, certPath: cert, keyPath: key },
  });
  await bus.ready(CONNECT_MS);
  return brokerOver(bus, component);
}

async function brokerOver(bus: Bus, component: string): Promise<Broker> {
  const topic = (device: string, tail: string): string => `ecv1/${device}/${sanitiseToken(component)}/${tail}`;
  const levelsOf = (name: string): string => name.split('/').map(sanitiseToken).join('/');
  const subscribe = (filter: string, receive: (topic: string, message: Envelope) => void): Promise<unknown> =>
    bus.subscribe(filter, (receivedOn, payload) => {
      try {
        receive(receivedOn, decodeEnvelope(payload));
      } catch (error) {
        log.debug(`Passed over a message on ${receivedOn}: ${messageOf(error)}`);
      }
    });

  const replyTo = `edgecommons/reply-${randomUUID()}`;
  const waiting = new Map<string | undefined, (outcome: Outcome) => void>();
  await subscribe(replyTo, (_, { header, command }) => {
    if (command?.ok || command?.error) waiting.get(header?.correlationId)?.({ ok: false, ...command } as Outcome);
  });

  return {
    device: (name) => (verb, args) => {
      const uuid = randomUUID();
      const header = { name: verb, version: '1.0', timestampMs: Date.now(), uuid, correlationId: uuid, replyTo };
      const request = encodeEnvelope({ header, command: { verb, payload: args } });
      let timer: NodeJS.Timeout;
      return new Promise<Outcome>((resolve, reject) => {
        waiting.set(uuid, resolve);
        timer = setTimeout(() => reject(new Error(`No reply from ${name} within ${REPLY_MS / 1000} s`)), REPLY_MS);
        bus.publish(topic(levelsOf(name), `cmd/${verb}`), request).catch(reject);
      }).finally(() => {
        clearTimeout(timer);
        waiting.delete(uuid);
      });
    },

    async listen(only, onMessage) {
      for (const device of only === undefined ? ['+', '+/+'] : [levelsOf(only)]) {
        const nameIn = (receivedOn: string): string =>
          only ??
          receivedOn
            .split('/', device === '+' ? 2 : 3)
            .slice(1)
            .join('/');
        for (const tail of ['state', 'evt/#', '+/evt/#']) {
          await subscribe(topic(device, tail), (receivedOn, message) => onMessage(nameIn(receivedOn), message));
        }
      }
    },
  };
}
