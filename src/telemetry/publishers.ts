import { sanitiseToken } from '../config/token.ts';
import type { Publisher } from '../protocol/publisher.ts';

/** `ipc` is another name for `local`. `cloud` is `northbound`, but only while `cloud.enabled`. */
export type BusName = 'local' | 'ipc' | 'northbound' | 'cloud';

/** The current publisher for each bus. A reload replaces them, so read them at each use. */
export class Publishers {
  local: Publisher | undefined;
  northbound: Publisher | undefined;
  cloud: Publisher | undefined;
  /** Events that were shed or lost on the way to the local bus, and on the way to the cloud. */
  readonly dropped = { local: 0, cloud: 0 };

  /** False while there is a local bus and it cannot be reached. */
  get connected(): boolean {
    return this.local?.bus.isConnected() ?? true;
  }

  /** Sends one embedded metric format object. Rejects if it cannot be sent. */
  async publishMetric(group: string, emf: object, destination: BusName): Promise<void> {
    const message = { name: 'Metric', body: { metric: { extra: emf } } };
    const perishable = destination === 'cloud';
    await this.to(destination).publish(`metric/${sanitiseToken(group)}`, message, { perishable });
  }

  /** Sends plain JSON, with no envelope, on the local bus. Rejects if it cannot be sent. */
  async publishRaw(topic: string, json: object): Promise<void> {
    await this.to('local').bus.publish(topic, Buffer.from(JSON.stringify(json)), { json: true });
  }

  find(destination: BusName): Publisher | undefined {
    return this[destination === 'ipc' ? 'local' : destination];
  }

  to(destination: BusName): Publisher {
    const publisher = this.find(destination);
    if (!publisher) throw new Error(`There is no ${destination} bus: name a broker under "messaging"`);
    return publisher;
  }
}
