import { log } from '../../common/log.ts';
import type { Bus, Receiver, Unsubscribe } from '../../protocol/bus.ts';
import { filterMatches } from '../../protocol/topics.ts';
import type { Message } from './message.ts';
import type { Progress } from './progress.ts';

const MAX_WAITING_BYTES = 8 * 2 ** 20;
/** Roughly what a message costs in memory beside its payload. */
const OVERHEAD_BYTES = 400;

/** A subscriber that goes on receiving between one run of an instance and the next. */
export interface Handover {
  readonly subscriber: Subscriber;
  /** Call once, when the next run has started or there will be none. */
  release(): void;
}

/** An instance's subscriptions. The bus has no backpressure, so messages are buffered here, up to a limit. */
export class Subscriber {
  readonly waiting: Message[] = [];
  /** Why each filter was refused. */
  readonly refusals = new Map<string, string>();
  /** By filter, oldest first. Undefined while it is being made. */
  private readonly subscriptions = new Map<string, Unsubscribe | undefined>();
  private bus: Bus | undefined;
  private holders = 0;
  private waitingBytes = 0;
  private dropping = false;
  private lastTime = 0n;

  constructor(private readonly progress: Pick<Progress, 'id' | 'counts'>) {}

  /** Subscriptions last until every holder has called the function that it was given. */
  hold(): () => void {
    this.holders++;
    return () => {
      if (--this.holders === 0) this.keepOnly([]);
    };
  }

  handOver(): Handover {
    const letGo = this.hold();
    const release = (): void => {
      letGo();
      if (this.holders > 0 || this.waiting.length === 0) return;
      const { id, counts } = this.progress;
      log.warn(`${id}: ${this.waiting.length} messages came during a restart, and it no longer takes them`);
      counts.dropped += this.waiting.length;
      this.remove(this.waiting.length);
    };
    return { subscriber: this, release };
  }

  /** Leaves alone the filters that it has, and adds new ones before it drops old ones. One call at a time. */
  async follow(bus: Bus | undefined, filters: readonly string[]): Promise<void> {
    if (bus !== this.bus) this.keepOnly([]);
    this.bus = bus;
    if (!bus) return;
    const added = [...new Set(filters)].filter((filter) => !this.subscriptions.has(filter));
    await Promise.all(added.map((filter) => this.subscribe(bus, filter)));
    this.keepOnly(this.holders > 0 ? filters : []);
  }

  /** Forgets the oldest messages. */
  remove(count: number): void {
    for (const { payload } of this.waiting.splice(0, count)) this.waitingBytes -= payload.length + OVERHEAD_BYTES;
    this.dropping = false;
  }

  private async subscribe(bus: Bus, filter: string): Promise<void> {
    const receive: Receiver = (topic, payload) => {
      // Overlapping filters each receive the message, so only the first one that matches keeps it.
      const first = [...this.subscriptions.keys()].find(
        (each) => !this.refusals.has(each) && filterMatches(each, topic),
      );
      if (first === filter) this.receive(topic, payload);
    };
    const onRefusal = (reason: string | undefined): void => {
      if (reason === undefined) this.refusals.delete(filter);
      else if (this.subscriptions.has(filter)) this.refusals.set(filter, reason);
    };
    this.subscriptions.set(filter, undefined);
    this.subscriptions.set(filter, await bus.subscribe(filter, receive, { json: true, onRefusal }));
  }

  private keepOnly(filters: readonly string[]): void {
    for (const [filter, unsubscribe] of this.subscriptions) {
      if (filters.includes(filter)) continue;
      unsubscribe?.();
      this.subscriptions.delete(filter);
      this.refusals.delete(filter);
    }
  }

  private receive(subject: string, payload: Uint8Array): void {
    const { id, counts } = this.progress;
    if (this.waitingBytes >= MAX_WAITING_BYTES) {
      if (!this.dropping) log.error(`${id}: messages are being lost, because the spool is full, slow or unusable`);
      this.dropping = true;
      counts.dropped++;
      return;
    }
    // The time also tells one message from another, so no two share it.
    const now = BigInt(Date.now()) * 1_000_000n;
    this.lastTime = now > this.lastTime ? now : this.lastTime + 1n;
    const time = this.lastTime;
    this.waiting.push({ subject, payload: new Uint8Array(payload), time, messageId: String(time) });
    this.waitingBytes += payload.length + OVERHEAD_BYTES;
  }
}
