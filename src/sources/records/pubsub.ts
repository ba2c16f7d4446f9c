import { messageOf } from '../../common/errors.ts';
import { pause } from '../../common/wait.ts';
import type { PubsubSettings } from '../../config/records.ts';
import type { Bus } from '../../protocol/bus.ts';
import type { Rejected } from './dead-letters.ts';
import { TICK_MS } from './progress.ts';
import type { Recorder } from './recorder.ts';
import type { Subscriber } from './subscriber.ts';

type Decode = (payload: Uint8Array) => Uint8Array;

/** Writes what the subscriber has received, at each tick. */
export class PubsubInput {
  constructor(
    private readonly settings: PubsubSettings,
    private readonly recorder: Recorder,
    private readonly subscriber: Subscriber,
  ) {}

  async run(busNow: () => Bus | undefined, signal: AbortSignal): Promise<void> {
    const { progress } = this.recorder;
    const decode: Decode =
      this.settings.encoding === 'ecv1' ? (await import('../../protocol/envelope.ts')).bodyAsJson : (bytes) => bytes;
    const { refusals, waiting } = this.subscriber;
    const flush = (): Promise<void> => this.flush(decode).catch((error: unknown) => progress.failed('input', error));
    try {
      while (!signal.aborted) {
        const bus = busNow();
        await this.subscriber.follow(bus, this.settings.topics);
        progress.figures.connected = (bus?.isConnected() ?? false) && refusals.size === 0;
        if (refusals.size === 0) progress.succeeded('subscription');
        else progress.failed('subscription', [...refusals.values()].join('; '));
        if (!bus) progress.failed('input', 'There is no local bus: name a broker under "messaging"');
        else if (waiting.length === 0) progress.succeeded('input');
        if (!this.recorder.full) await flush();
        await pause(TICK_MS, signal);
      }
    } finally {
      progress.figures.connected = false;
      await flush();
    }
  }

  /** What cannot be written stays for the next try. */
  private async flush(decode: Decode): Promise<void> {
    const { recorder } = this;
    const { waiting } = this.subscriber;
    const count = waiting.length;
    if (count === 0) return;
    const undecodable: Rejected[] = [];
    const decoded = waiting.flatMap((message) => {
      try {
        return { ...message, payload: decode(message.payload) };
      } catch (error) {
        const reason = `It is not an ecv1 envelope: ${messageOf(error)}`;
        undecodable.push({ message: recorder.output.seal(message), reason });
        return [];
      }
    });
    const { valid, rejected } = recorder.validate(decoded);
    const letters = [...undecodable, ...rejected];
    for (const letter of letters) await recorder.keep(letter);
    await recorder.write(valid);
    for (const letter of letters) recorder.countDeadLetter(letter);
    this.subscriber.remove(count);
    recorder.progress.succeeded('input');
  }
}
