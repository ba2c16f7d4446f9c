import type { ConsumerInfo } from '@nats-io/jetstream';
import { createInbox, nanos, type Msg, type NatsConnection } from '@nats-io/transport-node';
import type { Message } from '../message.ts';

const MAX_MESSAGES = 2000;
const WAIT_MS = 1000;
/** The server sometimes drops a pull that has expired without saying so. */
const SILENCE_MS = 2500;
/** The server's ways of saying that a pull is over: time is up, or a limit is reached. */
const ORDINARY_END = /timeout|no messages|message size exceeds|batch completed/i;

export interface Delivery extends Message {
  readonly streamSequence: number;
  readonly consumerSequence: number;
  readonly time: bigint;
  /** How many more the consumer has to deliver. */
  readonly pending: number;
  /** An empty message to this subject acknowledges it. */
  readonly reply: string;
}

/**
 * Pulls what arrives within a second, up to a count and a size. The client's own `fetch` takes only one of those
 * limits, and with a size it never ends on server 2.9. `backlog` is the number of messages known to be waiting: the
 * pull ends as soon as it has that many.
 */
export function pull(
  connection: NatsConnection,
  { stream_name: stream, name }: ConsumerInfo,
  maxBytes: number,
  signal: AbortSignal,
  backlog = 0,
): Promise<Delivery[]> {
  const batch = Math.min(MAX_MESSAGES, backlog || Infinity);
  const pulled: Delivery[] = [];
  const reply = createInbox();
  return new Promise((resolve, reject) => {
    const end = (error?: Error): void => {
      clearTimeout(silence);
      signal.removeEventListener('abort', drain);
      if (!subscription.isClosed()) subscription.unsubscribe();
      if (error) reject(error);
      else resolve(pulled);
    };
    // Drain instead of unsubscribing, or messages in transit would have to wait for redelivery.
    const drain = (): void => void subscription.drain().catch(end);
    const callback = (error: Error | null, received: Msg): void => {
      if (error) return end(error);
      if (received.subject !== reply) {
        if (pulled.push(toDelivery(received, stream, name)) === batch) end();
        return void silence.refresh();
      }
      const { code = 0, description = '' } = received.headers ?? {};
      end(ORDINARY_END.test(description) ? undefined : new Error(`The server ended a pull: ${code} ${description}`));
    };
    const subscription = connection.subscribe(reply, { callback });
    void subscription.closed.then(() => end(signal.aborted ? undefined : new Error('The connection was lost')));
    signal.addEventListener('abort', drain);
    const silence = setTimeout(end, SILENCE_MS);
    const request = { batch, max_bytes: maxBytes, expires: nanos(WAIT_MS) };
    connection.publish(`$JS.API.CONSUMER.MSG.NEXT.${stream}.${name}`, JSON.stringify(request), { reply });
  });
}

function toDelivery({ subject, data, headers, reply = '' }: Msg, stream: string, consumer: string): Delivery {
  // $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.delivery.time.pending
  const tokens = reply.split('.');
  const at = tokens.length === 9 ? 5 : 7;
  return {
    subject,
    payload: data,
    headers: headers && Object.fromEntries(headers.keys().map((name) => [name, headers.values(name).join(', ')])),
    stream,
    streamSequence: Number(tokens[at]),
    consumer,
    consumerSequence: Number(tokens[at + 1]),
    messageId: headers?.get('Nats-Msg-Id') || undefined,
    time: BigInt(tokens[at + 2] ?? 0),
    pending: Number(tokens[at + 3]),
    reply,
  };
}
