import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { BusUnavailable, checkPublish, type Bus } from '../../protocol/bus.ts';
import { NucleusError, type NucleusConnection } from './connection.ts';
import { QOS } from './ipc-client.ts';

/** Local publish and subscribe. */
export function localBus(nucleus: NucleusConnection, maxPayloadBytes: number): Bus {
  return {
    maxPayloadBytes,
    isConnected: () => nucleus.isConnected,

    async publish(topic, message, { json } = {}) {
      checkPublish(topic, message, maxPayloadBytes);
      const publishMessage = json
        ? { jsonMessage: { message: JSON.parse(Buffer.from(message).toString()) as object } }
        : { binaryMessage: { message } };
      await nucleus.call(`publish to ${topic}`, (client) => client.publishToTopic({ topic, publishMessage }));
    },

    subscribe: (filter, receive, { json, onRefusal } = {}) =>
      nucleus.keepOpen(
        `subscribe to ${filter}`,
        (client) =>
          client
            .subscribeToTopic({ topic: filter })
            .on('streamError', (error) => log.warn(`Unreadable message on ${filter}: ${messageOf(error)}`))
            .on('message', ({ binaryMessage, jsonMessage }) => {
              const message = binaryMessage?.message;
              const topic = (binaryMessage ?? jsonMessage)?.context?.topic ?? filter;
              if (message instanceof Uint8Array) receive(topic, message);
              else if (json && jsonMessage) receive(topic, Buffer.from(jsonMessage.message as string));
              else log.warn(`Ignored a message on ${topic}: it is not binary`);
            }),
        { onRefusal },
      ),
  };
}

const MAX_PAYLOAD_BYTES = 128 * 1024;
const MAX_TOPIC_LEVELS = 8;

/** IoT Core, through the nucleus's own connection. The Java nucleus spools QoS 1 while offline, and refuses QoS 0. */
export function iotCoreBus(nucleus: NucleusConnection, ipcPayloadBytes: number): Bus {
  const maxPayloadBytes = Math.min(ipcPayloadBytes, MAX_PAYLOAD_BYTES);
  return {
    maxPayloadBytes,
    isConnected: () => nucleus.isConnected,

    async publish(topicName, payload, { perishable } = {}) {
      checkPublish(topicName, payload, maxPayloadBytes);
      if (topicName.split('/').length > MAX_TOPIC_LEVELS) {
        throw new Error(`Cannot publish to ${topicName}: IoT Core allows ${MAX_TOPIC_LEVELS} levels`);
      }
      const qos = perishable ? QOS.AT_MOST_ONCE : QOS.AT_LEAST_ONCE;
      try {
        await nucleus.call(`publish to ${topicName} on IoT Core`, (client) =>
          client.publishToIoTCore({ topicName, qos, payload }),
        );
      } catch (error) {
        if (error instanceof NucleusError && error.code !== 'ServiceError') throw error;
        throw new BusUnavailable(messageOf(error), { cause: error });
      }
    },

    // Slow, because the Java nucleus does not answer until it has been online.
    subscribe: (filter, receive, { onRefusal } = {}) =>
      nucleus.keepOpen(
        `subscribe to ${filter} on IoT Core`,
        (client) =>
          client
            .subscribeToIoTCore({ topicName: filter, qos: QOS.AT_LEAST_ONCE })
            .on('streamError', (error) => log.warn(`Unreadable message on ${filter}: ${messageOf(error)}`))
            .on('message', ({ message }) => {
              if (message)
                receive(message.topicName, message.payload instanceof Uint8Array ? message.payload : Buffer.of());
            }),
        { slow: true, onRefusal },
      ),
  };
}
