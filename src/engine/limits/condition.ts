import { log } from '../../common/log.ts';

/** Tests `schedule.onlyWhen`. Gives what is being waited for, or undefined if it is met. Never rejects. */
export type ConditionTest = () => Promise<string | undefined>;

const UNTESTED = 'the first test of schedule.onlyWhen';

/** Keeps the latest answer to an instance's `schedule.onlyWhen`, and logs each change. */
export class Condition {
  /** Undefined while the condition is met, or there is none. */
  waitingFor: string | undefined;
  /** The test that has yet to answer. */
  private running: ConditionTest | undefined;

  constructor(
    private readonly instance: string,
    private test: ConditionTest | undefined,
    private readonly onChange: () => void,
  ) {
    this.waitingFor = test && UNTESTED;
  }

  /** The last answer stands until the new test gives one, so an update by itself pauses nothing. */
  async change(test: ConditionTest | undefined): Promise<void> {
    this.test = test;
    if (test) await this.update();
    else this.record(undefined);
  }

  async update(): Promise<void> {
    const { test } = this;
    if (!test || this.running === test) return;
    this.running = test;
    const waitingFor = await test();
    if (this.test !== test) return;
    this.running = undefined;
    this.record(waitingFor);
  }

  private record(waitingFor: string | undefined): void {
    const before = this.waitingFor;
    this.waitingFor = waitingFor;
    if (waitingFor === before) return;
    if (waitingFor) log.info(`${this.instance}: paused, waiting for ${waitingFor}`);
    else if (before !== UNTESTED) log.info(`${this.instance}: no longer waiting for schedule.onlyWhen`);
    this.onChange();
  }
}
