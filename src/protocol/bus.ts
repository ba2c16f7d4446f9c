import { log } from '../common/log.ts';

export type Receiver = (topic: string, payload: Uint8Array) => void;
export type Unsubscribe = () => void;

export interface PublishOptions {
  /** The message is worth little once it is late: send it at QoS 0, and never keep it through an outage. */
  readonly perishable?: boolean;
  /** The payload is JSON text, for a transport that tells JSON from bytes. */
  readonly json?: boolean;
}

/** The transport is down or full, so the same message may get through later. */
export class BusUnavailable extends Error {}

export interface SubscribeOptions {
  /** On Greengrass IPC, also take JSON messages, as their text. */
  readonly json?: boolean;
  /**
   * Called with the reason when the subscription is refused, and with undefined when it is granted. The default is
   * `logRefusal`.
   */
  readonly onRefusal?: (reason: string | undefined) => void;
}

/** Publish and subscribe, over whatever the platform has. */
export interface Bus {
  /** The largest payload that arrives. `publish` refuses a larger one. */
  readonly maxPayloadBytes: number;
  /** Whether the nucleus or the broker is reached now. */
  isConnected(): boolean;
  /** Settles within a deadline, also while the transport is down. */
  publish(topic: string, payload: Uint8Array, options?: PublishOptions): Promise<void>;
  /**
   * Resolves after the first attempt at the latest. A subscription that is lost is made again. One that is refused is
   * tried again: on a broker, with the next connection. The receiver may be given our own messages, and must not throw.
   */
  subscribe(filter: string, receive: Receiver, options?: SubscribeOptions): Promise<Unsubscribe>;
}

export function logRefusal(reason: string | undefined): void {
  if (reason !== undefined) log.warn(reason);
}

const MAX_TOPIC_BYTES = 256;

/** Throws for a message that a nucleus or a broker would drop silently, or disconnect for. */
export function checkPublish(topic: string, payload: Uint8Array, maxPayloadBytes: number): void {
  if (Buffer.byteLength(topic) > MAX_TOPIC_BYTES) {
    throw new Error(`Cannot publish to a topic of more than ${MAX_TOPIC_BYTES} bytes`);
  }
  if (/[+#\p{Cc}\p{Noncharacter_Code_Point}]/u.test(topic)) {
    throw new Error(`Cannot publish to ${topic}: it holds a wildcard or a control character`);
  }
  if (payload.length > maxPayloadBytes) {
    throw new Error(`Cannot publish ${payload.length} bytes to ${topic}: the limit is ${maxPayloadBytes}`);
  }
}
