/** The devices that `status` shows. Keepalives and events say when one has changed; get-status gives its figures. */
import { messageOf } from '../common/errors.ts';
import type { ComponentDocument } from '../control/status-document.ts';
import type { RunningFile } from '../engine/status.ts';
import type { Envelope } from '../protocol/envelope.ts';
import type { Ask } from './address.ts';
import type { Broker } from './broker.ts';
import { readStatus } from './connection.ts';
import { bytesSent, RateMeter } from './progress-figures.ts';

/** The last status received from one component. */
export class Device {
  document: ComponentDocument | undefined;
  /** Why the document is missing or old. */
  trouble: string | undefined;
  private meters = new Map<string, RateMeter>();

  constructor(
    private readonly ask: Ask,
    /** Set where several devices are shown. */
    readonly name?: string,
  ) {}

  rateOf(instance: string): number {
    return this.meters.get(instance)?.rate ?? 0;
  }

  /** Never rejects: a device that restarts or drops off is shown as such, and asked again. */
  async refresh(): Promise<void> {
    try {
      this.take(await readStatus(this.ask));
    } catch (error) {
      this.trouble = messageOf(error);
    }
  }

  take(document: ComponentDocument, at = performance.now()): void {
    this.meters = new Map(
      document.instances.map((status) => {
        const meter = this.meters.get(status.instance) ?? new RateMeter();
        meter.record(bytesSent(status), at);
        return [status.instance, meter];
      }),
    );
    this.document = document;
    this.trouble = undefined;
  }
}

/** How often a device is polled while it is busy, and while it is idle. */
const BUSY_MS = 2000;
const QUIET_MS = 30_000;

interface Member {
  readonly device: Device;
  /** Infinity while a request is in flight. */
  askedAt: number;
  changed: boolean;
  stopped: boolean;
}

/** Watches one device, or else all. The returned function refreshes the devices that are due, and returns them all. */
export async function watchFleet(broker: Broker, only?: string): Promise<() => Device[]> {
  const members = new Map<string, Member>();
  const memberFor = (name: string): Member => {
    const known = members.get(name);
    if (known) return known;
    const member = { device: new Device(broker.device(name), name), askedAt: -Infinity, changed: true, stopped: false };
    members.set(name, member);
    return member;
  };
  if (only !== undefined) memberFor(only);
  await broker.listen(only, (name, message) => onMessage(memberFor(name), message));

  return () => {
    for (const member of members.values()) {
      const busy = member.changed || member.device.document?.instances.some(({ inProgressCount }) => inProgressCount);
      if (!member.stopped && performance.now() - member.askedAt >= (busy ? BUSY_MS : QUIET_MS)) void resync(member);
    }
    return [...members].sort(([a], [b]) => a.localeCompare(b, 'en', { numeric: true })).map(([, m]) => m.device);
  };
}

async function resync(member: Member): Promise<void> {
  member.askedAt = Infinity;
  member.changed = false;
  await member.device.refresh();
  member.askedAt = performance.now();
  if (member.stopped) member.device.trouble = 'stopped';
}

function onMessage(member: Member, { state, event, identity }: Envelope): void {
  const { device } = member;
  if (state) member.stopped = state.status === 'STOPPED';
  if (member.stopped) device.trouble = 'stopped';
  if (event || device.trouble) member.changed = true;
  if (event?.type === 'replication-progress') updateProgress(device, identity?.instance, event.context);
}

function updateProgress(device: Device, instance: string | undefined, progress: Partial<RunningFile>): void {
  const { path, destination, bytesDone, percent } = progress;
  const files = device.document?.instances.find((status) => status.instance === instance)?.inProgress;
  const file = files?.find((running) => running.path === path && running.destination === destination);
  if (file && typeof bytesDone === 'number' && typeof percent === 'number') Object.assign(file, { bytesDone, percent });
}
