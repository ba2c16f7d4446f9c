import { filterMatches } from '../../../src/protocol/topics.ts';
import type { Authorise } from './access-control.ts';
import { Refusal, type Mode, type Operations } from './connection.ts';

const SERVICE = 'aws.greengrass.ipc.pubsub';
const LITE_TOPIC_BYTES = 256;

interface Subscription {
  readonly filter: string;
  readonly hearsComponent: boolean;
  readonly deliver: (topic: string, message) => void;
}

/** Local publish and subscribe, between the component and the test, which stands for every other component. */
export class PubSub {
  private readonly ofComponent = new Set<Subscription>();
  private readonly ofTest = new Set<Subscription>();

  constructor(
    private readonly mode: Mode,
    private readonly authorise: Authorise,
  ) {}

  /** What the component is subscribed to now. */
  get filters() {
    return [...this.ofComponent].map(({ filter }) => filter);
  }

  /** Bytes go as a binary message, anything else as a JSON message. */
  publish(topic: string, payload: Uint8Array | object) {
    const message =
      payload instanceof Uint8Array
        ? { binaryMessage: { message: Buffer.from(payload).toString('base64') } }
        : { jsonMessage: { message: payload } };
    this.route(topic, message, false);
  }

  subscribe(filter: string, receive: (topic: string, payload: Buffer) => void) {
    const deliver = (topic, { binaryMessage }) => {
      if (binaryMessage) receive(topic, Buffer.from(binaryMessage.message, 'base64'));
    };
    const subscription = { filter, hearsComponent: true, deliver };
    this.ofTest.add(subscription);
    return () => void this.ofTest.delete(subscription);
  }

  /** Gives a list that grows with every JSON message on the filter. */
  listenForJson(filter: string) {
    const received: unknown[] = [];
    const deliver = (_, { jsonMessage }) => jsonMessage && received.push(jsonMessage.message);
    this.ofTest.add({ filter, hearsComponent: true, deliver });
    return received;
  }

  readonly operations: Operations = {
    PublishToTopic: ({ topic, publishMessage }) => {
      if (this.mode === 'java' && /[+#*]/.test(topic)) throw new Refusal('InvalidArgumentsError', 'Wildcard in topic');
      if (this.mode === 'lite' && topic.includes('?')) throw new Refusal('UnauthorizedError');
      this.admit('PublishToTopic', topic);
      this.route(topic, publishMessage, true);
      return {};
    },
    SubscribeToTopic: ({ topic: filter, receiveMode }, stream) => {
      this.admit('SubscribeToTopic', filter);
      const onJava = receiveMode ? receiveMode === 'RECEIVE_ALL_MESSAGES' : !/[+#]/.test(filter);
      const deliver = (topic, message) => {
        const [[kind, content]] = Object.entries<object>(message);
        stream.send('SubscriptionResponseMessage', { [kind]: { ...content, context: { topic } } });
      };
      const subscription = { filter, hearsComponent: this.mode === 'lite' || onJava, deliver };
      this.ofComponent.add(subscription);
      stream.onEnd(() => this.ofComponent.delete(subscription));
      return {};
    },
  };

  private admit(operation: string, topic: string) {
    this.authorise(SERVICE, operation, topic);
    if (this.mode === 'lite' && Buffer.byteLength(topic) > LITE_TOPIC_BYTES) throw new Refusal('ServiceError');
  }

  private route(topic: string, message: object, fromComponent: boolean) {
    for (const { filter, hearsComponent, deliver } of [...this.ofComponent, ...this.ofTest]) {
      if (filterMatches(filter, topic) && (hearsComponent || !fromComponent)) deliver(topic, message);
    }
  }
}
