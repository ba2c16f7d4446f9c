import { setTimeout as sleep } from 'node:timers/promises';
import { TokenBucket } from '../common/token-bucket.ts';
import { BusUnavailable, type Bus } from './bus.ts';

/** IoT Core allows a connection 100 messages and 512 KiB a second, and every component of the device shares one. */
const TOKENS_PER_SECOND = 20;
const BYTES_PER_TOKEN = 5 * 1024;
const BURST = 30;
const MAX_WAIT_MS = 30_000;

/** Rate-limits a bus to a fifth of what IoT Core allows. */
export function pacedBus(bus: Bus): Bus {
  const bucket = new TokenBucket(BURST, TOKENS_PER_SECOND);
  return {
    maxPayloadBytes: bus.maxPayloadBytes,
    isConnected: () => bus.isConnected(),
    subscribe: (filter, receive, options) => bus.subscribe(filter, receive, options),
    async publish(topic, payload, options) {
      const waitMs = bucket.reserve(Math.ceil(payload.length / BYTES_PER_TOKEN), MAX_WAIT_MS);
      if (waitMs === undefined) throw new BusUnavailable('Too many messages are waiting to go to the cloud');
      if (waitMs > 0) await sleep(waitMs, undefined, { ref: false });
      await bus.publish(topic, payload, options);
    },
  };
}
