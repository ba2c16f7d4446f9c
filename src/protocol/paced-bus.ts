import { setTimeout as sleep } from 'node:timers/promises';
import { TokenBucket } from '../common/token-bucket.ts';
import { BusUnavailable, type Bus } from './bus.ts';

/** IoT Core allows a connection 100 messages and 512 KiB a second, and every component of the device shares one. */
const TURNS_PER_SECOND = 20;
const BYTES_PER_TURN = 5 * 1024;
const BURST = 30;
const PATIENCE_MS = 30_000;

/** Holds messages back so as to use a fifth of what IoT Core allows. */
export function pacedBus(bus: Bus): Bus {
  const pace = new TokenBucket(BURST, TURNS_PER_SECOND);
  return {
    maxPayloadBytes: bus.maxPayloadBytes,
    isConnected: () => bus.isConnected(),
    subscribe: (filter, receive, options) => bus.subscribe(filter, receive, options),
    async publish(topic, payload, options) {
      const waitMs = pace.reserve(Math.ceil(payload.length / BYTES_PER_TURN), PATIENCE_MS);
      if (waitMs === undefined) throw new BusUnavailable('Too many messages are waiting to go to the cloud');
      if (waitMs > 0) await sleep(waitMs, undefined, { ref: false });
      await bus.publish(topic, payload, options);
    },
  };
}
