import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { TokenBucket } from '../common/token-bucket.ts';
import { atMost } from '../common/wait.ts';
import { SEVERITY, type Emit, type EngineEvent } from '../engine/events.ts';
import { BusUnavailable } from '../protocol/bus.ts';
import { clip, clipFields, fullest } from '../protocol/fit.ts';
import type { Outlet } from '../protocol/outlet.ts';
import type { Outlets } from './outlets.ts';

/**
 * `room` is the queue length at which each severity is shed, so that lesser events always leave room for graver ones.
 * `burst` and `perSecond` bound `info` events about files: a bulk drain makes far more than a small share of a core
 * can publish. The cloud gets one event at a time, so that a retried alarm is never overtaken by its own clearing.
 */
const LIMITS = {
  local: { room: { info: 2500, warning: 3500, critical: 4500 }, burst: 2000, perSecond: 300, inFlight: 16 },
  cloud: { room: { info: 200, warning: 300, critical: 1000 }, burst: 200, perSecond: 10, inFlight: 1 },
};

const RETRY_MS = 2000;

interface Queued {
  readonly event: EngineEvent;
  readonly at: number;
}

/** Publishes engine events in order, and sheds them rather than slow a transfer. */
export class EventPublisher {
  private readonly queue: Queued[] = [];
  private readonly senders = new Set<Promise<void>>();
  private readonly fileEvents: TokenBucket;
  private readonly ownShares = new Map<string | undefined, TokenBucket>();
  private readonly warnings = new TokenBucket(1, 1 / 60);
  /** How many of the queued events tell how a job ended. */
  private outcomes = 0;
  private closed = false;

  constructor(
    private readonly outlets: Outlets,
    private readonly side: 'local' | 'cloud',
  ) {
    this.fileEvents = new TokenBucket(LIMITS[side].burst, LIMITS[side].perSecond);
  }

  readonly emit: Emit = (event) => {
    if (!this.admits(event)) {
      this.outlets.dropped[this.side]++;
      return;
    }
    this.queue.push({ event, at: Date.now() });
    if (isOutcome(event)) this.outcomes++;
    if (this.senders.size < LIMITS[this.side].inFlight) this.startSender();
  };

  /** Resolves when nothing is left to send, or at the deadline. */
  async flush(deadlineMs: number): Promise<void> {
    await atMost(deadlineMs, Promise.all(this.senders));
  }

  /** Gives up what is still queued. */
  close(): void {
    this.closed = true;
    this.queue.length = this.outcomes = 0;
  }

  /** Someone is waiting to hear how a job ended, so outcomes have room of their own, and take none from the rest. */
  private admits(event: EngineEvent): boolean {
    const { room } = LIMITS[this.side];
    if (isOutcome(event)) return this.outcomes < room.critical;
    const severity = SEVERITY[event.type];
    const paced = severity === 'info' && 'path' in event.context && event.type !== 'job-state-changed';
    return this.queue.length - this.outcomes < room[severity] && (!paced || this.hasTurn(event));
  }

  /** Each instance is sure of a tenth of the pace, so that a quiet one is still heard beside a bulk drain. */
  private hasTurn({ instance }: EngineEvent): boolean {
    const { burst, perSecond } = LIMITS[this.side];
    const own = this.ownShares.get(instance) ?? new TokenBucket(burst / 10, perSecond / 10);
    this.ownShares.set(instance, own);
    const shared = this.fileEvents.admits();
    return own.admits() || shared;
  }

  private startSender(): void {
    // Starts on a later turn, so that `emit` never pays for encoding.
    const sender = new Promise((resolve) => setImmediate(resolve)).then(async () => {
      for (let next = this.queue.shift(); next; next = this.queue.shift()) await this.send(next);
      this.senders.delete(sender);
    });
    this.senders.add(sender);
  }

  private async send(queued: Queued): Promise<void> {
    const { type, instance, active } = queued.event;
    if (isOutcome(queued.event)) this.outcomes--;
    const outlet = this.outlets[this.side];
    if (!outlet) return;
    const vital = SEVERITY[type] === 'critical' || active !== undefined || type === 'job-state-changed';
    const toCloud = this.side === 'cloud';
    try {
      const topic = outlet.topics.of(instance, `evt/${SEVERITY[type]}/${type}`);
      await outlet.bus.publish(topic, encode(outlet, queued), { perishable: toCloud && !vital });
    } catch (error) {
      if (this.closed) return;
      // Nucleus lite has no spool, and an outage is just when alarms are raised.
      if (toCloud && vital && error instanceof BusUnavailable) {
        this.queue.unshift(queued);
        if (isOutcome(queued.event)) this.outcomes++;
        return sleep(RETRY_MS, undefined, { ref: false });
      }
      this.outlets.dropped[this.side]++;
      if (this.warnings.admits()) log.warn(`Events are being lost; files are not affected. ${messageOf(error)}`);
    }
  }
}

function isOutcome(event: EngineEvent): boolean {
  return event.type === 'job-state-changed' && event.context.endedAt !== undefined;
}

function encode(outlet: Outlet, { event: { type, instance, context, message, active }, at }: Queued): Uint8Array {
  const alarm = active === undefined ? undefined : true;
  const fixed = { severity: SEVERITY[type], type, timestamp: new Date(at).toISOString(), alarm, active };
  const seal = (text: { context: object; message?: string }): Uint8Array =>
    outlet.seal({ name: 'evt', instance, body: { event: { ...fixed, ...text } } });
  const fits = (payload: Uint8Array): boolean => payload.length <= outlet.bus.maxPayloadBytes;

  const whole = seal({ context, message });
  if (fits(whole)) return whole;
  const cut = (length: number): Uint8Array =>
    seal({ context: { ...clipFields(context, length), truncated: true }, message: message && clip(message, length) });
  return fullest(outlet.bus.maxPayloadBytes, cut, fits) ?? whole;
}
