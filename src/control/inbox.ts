import { createHash } from 'node:crypto';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { TokenBucket } from '../common/token-bucket.ts';
import type { Bus, Unsubscribe } from '../protocol/bus.ts';
import type { Outgoing, Outlet } from '../protocol/outlet.ts';
import { dispatch, type Outcome, type Verbs } from './dispatch.ts';
import { readRequest } from './request.ts';

const BURST = 200;
const PER_SECOND = 50;
const TOO_MANY: Outcome = {
  ok: false,
  error: { code: 'RATE_LIMITED', message: `More than ${PER_SECOND} commands a second: this one did not run` },
};

const REMEMBERED_COMMANDS = 1000;
/** These change nothing, and their large results are cut for each transport, so their outcomes are not kept. */
const QUERIES = ['describe', 'get-configuration', 'get-job', 'get-status', 'list-files', 'list-jobs', 'ping', 'status'];

interface Remembered {
  readonly heardOn: Set<Bus>;
  outcome?: Promise<Outcome>;
}

/** Answers commands. One that arrives again runs once, and is answered once on each bus that brought it. */
export class Inbox {
  private readonly recent = new Map<string, Remembered>();
  private readonly warnings = new TokenBucket(20, 0.2);

  constructor(private readonly verbs: Verbs) {}

  /** Listens to the component's inbox and its instances'. What `current` gives later must have the same topics. */
  async serve(current: () => Outlet): Promise<Unsubscribe> {
    const { bus, topics } = current();
    const pace = new TokenBucket(BURST, PER_SECOND);
    const listen = (inbox: 'component' | 'instance'): Promise<Unsubscribe> =>
      bus.subscribe(topics.of(inbox === 'instance' ? '+' : undefined, 'cmd/#'), (topic, payload) => {
        const address = topics.command(topic, inbox);
        if (!address) return;
        this.answer(current, pace, address, payload).catch((error: unknown) => {
          if (this.warnings.admits()) log.warn(`No reply to the command on ${topic}: ${messageOf(error)}`);
        });
      });
    const subscriptions = await Promise.all([listen('component'), listen('instance')]);
    return () => subscriptions.forEach((unsubscribe) => unsubscribe());
  }

  private async answer(
    current: () => Outlet,
    pace: TokenBucket,
    { verb, instance }: { verb: string; instance?: string },
    payload: Uint8Array,
  ): Promise<void> {
    const outlet = current();
    const request = readRequest(verb, payload, outlet.encoding);
    if (!request) return;
    const { uuid, replyTo, correlationId, encoding, args } = request;
    const reply = (outcome: Outcome): Outgoing => ({
      name: verb,
      correlationId,
      body: { command: { verb, ...outcome } },
    });
    const fits = (result: object): boolean => outlet.fits(reply({ ok: true, result }), encoding);

    let outcome = TOO_MANY;
    if (pace.admits()) {
      const known = this.recall(uuid && JSON.stringify([uuid, verb, instance]));
      if (known.heardOn.has(outlet.bus)) return;
      known.heardOn.add(outlet.bus);
      const running = known.outcome ?? dispatch(this.verbs, verb, { instance, args, fits });
      if (!QUERIES.includes(verb)) known.outcome = running;
      outcome = await running;
    }
    if (!replyTo) return;
    if (outlet.topics.isReserved(replyTo)) throw new Error('its reply topic is a reserved one');
    await outlet.bus.publish(replyTo, outlet.seal(reply(outcome), encoding));
  }

  /** A command with no id is always new. */
  private recall(id: string | undefined): Remembered {
    if (!id) return { heardOn: new Set() };
    const key = createHash('sha256').update(id).digest('base64');
    const known = this.recent.get(key) ?? { heardOn: new Set() };
    const [oldest = key] = this.recent.set(key, known).keys();
    if (this.recent.size > REMEMBERED_COMMANDS) this.recent.delete(oldest);
    return known;
  }
}
