import { log } from '../../common/log.ts';
import { messageOf } from '../../common/errors.ts';
import { checkPublish, type Bus } from '../../protocol/bus.ts';
import type { NucleusLink } from './link.ts';

/** Local publish and subscribe. */
export function localBus(link: NucleusLink, maxPayloadBytes: number): Bus {
  return {
    maxPayloadBytes,
    isConnected: () => link.isConnected,

    async publish(topic, message, { json } = {}) {
      checkPublish(topic, message, maxPayloadBytes);
      const publishMessage = json
        ? { jsonMessage: { message: JSON.parse(Buffer.from(message).toString()) as object } }
        : { binaryMessage: { message } };
      await link.call(`publish to ${topic}`, (client) => client.publishToTopic({ topic, publishMessage }));
    },

    subscribe: (filter, receive, { json, onRefusal } = {}) =>
      link.keepOpen(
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
