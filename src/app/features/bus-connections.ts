import { isDeepStrictEqual } from 'node:util';
import { atMost } from '../../common/wait.ts';
import { serveBroadcast } from '../../control/broadcast.ts';
import { Inbox } from '../../control/inbox.ts';
import { SEVERITY, type Severity } from '../../engine/events.ts';
import { openMqttBus } from '../../platform/mqtt/broker.ts';
import type { BrokerSettings, MqttBus } from '../../platform/mqtt/bus.ts';
import type { Bus, Unsubscribe } from '../../protocol/bus.ts';
import { Outlet } from '../../protocol/outlet.ts';
import { pacedBus } from '../../protocol/paced-bus.ts';
import { Announcer } from '../../telemetry/announcer.ts';
import { EventPublisher } from '../../telemetry/event-publisher.ts';
import type { Runtime } from '../runtime.ts';
import { componentVerbs } from './verbs.ts';

const FLUSH_MS = 1000;
const GRAVITY: Readonly<Record<Severity, number>> = { info: 0, warning: 1, critical: 2 };

interface Connection {
  readonly broker: BrokerSettings;
  readonly mqtt: MqttBus;
}

interface Listening {
  readonly outlet: Outlet;
  readonly subscriptions: readonly Unsubscribe[];
}

/** Keeps connections, subscriptions and publishers in step with the settings, and leaves alone what has not changed. */
export class BusConnections {
  private readonly inbox: Inbox;
  private readonly announcer: Announcer;
  private readonly publishers: readonly EventPublisher[];
  private readonly connections: { local?: Connection; northbound?: Connection } = {};
  private readonly listening: { local?: Listening; cloud?: Listening } = {};
  private uplink: { readonly bus: Bus; readonly paced: Bus } | undefined;

  constructor(private readonly runtime: Runtime) {
    const { outlets } = runtime;
    const [local, cloud] = [new EventPublisher(outlets, 'local'), new EventPublisher(outlets, 'cloud')];
    this.publishers = [local, cloud];
    this.inbox = new Inbox(componentVerbs(runtime));
    this.announcer = new Announcer(runtime);
    runtime.listen((event) => {
      if (outlets.local) local.emit(event);
      if (outlets.cloud && GRAVITY[SEVERITY[event.type]] >= GRAVITY[runtime.settings.cloud.minSeverity])
        cloud.emit(event);
    });
  }

  async apply(): Promise<void> {
    const { platform, settings, outlets, phase } = this.runtime;
    const { enabled, encoding, commands } = settings.cloud;
    const local = platform.bus ?? (await this.connect('local'));
    const north = platform.iotCore ?? (await this.connect('northbound'));
    if (north !== this.uplink?.bus) this.uplink = north && { bus: north, paced: pacedBus(north) };
    outlets.local = local && new Outlet(local, settings);
    outlets.northbound = this.uplink && new Outlet(this.uplink.paced, settings, enabled ? encoding : 'protobuf');
    outlets.cloud = enabled ? outlets.northbound : undefined;
    if (phase !== 'running') return;

    await this.listen('local', outlets.local);
    await this.listen('cloud', commands ? outlets.cloud : undefined);
    this.announcer.restart();
  }

  async close(): Promise<void> {
    await this.listen('local', undefined);
    await this.listen('cloud', undefined);
    await Promise.all(this.publishers.map((publisher) => publisher.flush(FLUSH_MS)));
    for (const publisher of this.publishers) publisher.close();
    await atMost(FLUSH_MS / 2, this.announcer.stop());
    await Promise.all([this.connections.local?.mqtt.close(), this.connections.northbound?.mqtt.close()]);
  }

  private async connect(side: 'local' | 'northbound'): Promise<Bus | undefined> {
    const broker = this.runtime.settings.messaging[side];
    const before = this.connections[side];
    if (isDeepStrictEqual(before?.broker, broker)) return before?.mqtt;
    this.connections[side] = undefined;
    await before?.mqtt.close();
    if (broker) this.connections[side] = { broker, mqtt: await openMqttBus(broker, this.runtime.secrets) };
    return this.connections[side]?.mqtt;
  }

  private async listen(side: 'local' | 'cloud', outlet: Outlet | undefined): Promise<void> {
    const before = this.listening[side];
    if (before?.outlet.bus === outlet?.bus && isDeepStrictEqual(before?.outlet.topics, outlet?.topics)) return;
    before?.subscriptions.forEach((unsubscribe) => unsubscribe());
    this.listening[side] = undefined;
    if (!outlet) return;
    const subscribing = [this.inbox.serve(() => this.runtime.outlets.to(side))];
    if (side === 'local') {
      subscribing.push(
        serveBroadcast(outlet, 'republish-state', () => this.announcer.state()),
        serveBroadcast(outlet, 'republish-cfg', () => this.announcer.config()),
      );
    }
    this.listening[side] = { outlet, subscriptions: await Promise.all(subscribing) };
  }
}
