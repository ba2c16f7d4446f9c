import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { CircuitBreaker } from '../../src/engine/transfer/circuit-breaker.ts';
import { decideRetry, type FailedAttempt } from '../../src/engine/transfer/retry.ts';

const SETTINGS = { baseDelayMs: 1000, maxDelayMs: 300_000, giveUpAfterMs: 1e6, stallTimeoutMs: 1, maxAttempts: 50 };
const ATTEMPT = {
  kind: 'file',
  probe: false,
  breakerOpen: false,
  progressed: false,
  sentParts: false,
  bytesSent: 2 ** 20,
  failedAt: 500,
};
const outage = { kind: 'outage' };
const probe = { kind: 'outage', probe: true, breakerOpen: true };
const late = { failedAt: 1e6 };
const after = (failure = {}) => ({
  failure: { attempts: 3, setbacks: 3, backoffs: 3, since: 0, dueAt: 0, lastError: '', ...failure },
});
const retry = (waitMs: number, failure = {}) => ({ action: 'retry', waitMs, failure });
const giveUp = (inOutage: boolean) => ({ action: 'giveUp', inOutage });

it.for<[string, object, object, object]>([
  ['a first failure backs off', {}, {}, retry(1000, { attempts: 1, setbacks: 1, since: 500 })],
  ['the wait doubles', after(), {}, retry(8000, { attempts: 4, setbacks: 4, since: 0 })],
  ['up to maxDelayMs', after({ backoffs: 30 }), {}, retry(300_000)],
  ['and never past the budget', after(), { failedAt: 1e6 - 5 }, retry(5)],
  ['progress renews the budget', after(), { ...late, progressed: true }, retry(1000, { setbacks: 0, since: 1e6 })],
  ['and so does the try after it', after({ setbacks: 0, backoffs: 0 }), late, retry(1000, { since: 1e6 })],
  ['a permanent fault gives up at once', {}, { kind: 'permanent' }, giveUp(false)],
  ['maxAttempts gives up', after({ attempts: 49 }), {}, giveUp(false)],
  ['giveUpAfter gives up', after(), late, giveUp(false)],
  ['the attempt that finds an outage backs off', {}, outage, retry(1000)],
  ['those under way beside it pay nothing', after(), { ...outage, ...late, breakerOpen: true }, { action: 'requeue' }],
  ['a probe leaves the pace to the breaker', after(), probe, retry(0, { backoffs: 3, setbacks: 4 })],
  ['a probe with a fault of its own backs off', after(), { ...probe, kind: 'file' }, retry(8000)],
  ['a probe past its budget comes back after the outage', after(), { ...probe, ...late }, giveUp(true)],
  ['and so does the attempt that finds one', after(), { ...outage, ...late }, giveUp(true)],
  [
    'a probe whose parts were thrown away backs off',
    after(),
    { ...probe, sentParts: true },
    retry(8000, { ownFault: true }),
  ],
  ['and goes on doing so', after({ ownFault: true }), probe, retry(8000, { ownFault: true })],
  ['and stays given up', after({ ownFault: true }), { ...probe, ...late }, giveUp(false)],
  [
    'until it makes progress',
    after({ ownFault: true }),
    { ...probe, progressed: true },
    retry(0, { ownFault: undefined }),
  ],
  [
    'a file that fails where another just passed is at fault',
    { revived: true },
    outage,
    retry(1000, { ownFault: true }),
  ],
  ['unless next to nothing went', { revived: true }, { ...outage, bytesSent: 9 }, retry(1000, { ownFault: undefined })],
  ['unless the destination is down again', { revived: true }, probe, retry(0, { ownFault: undefined })],
])('%s', ([, leg, attempt, decision]) => {
  expect(decideRetry(leg, { ...ATTEMPT, ...attempt } as FailedAttempt, SETTINGS, 1)).toMatchObject(decision);
});

describe('the circuit breaker', () => {
  function waitsAfter(failures: { newRefusal?: boolean; failedAt?: number }[], breaker = new CircuitBreaker()) {
    vi.useFakeTimers({ toFake: ['performance'] });
    onTestFinished(() => void vi.useRealTimers());
    return failures.map((failure) => {
      breaker.failed({ message: 'down', failedAt: 0, newRefusal: false, ...failure }, SETTINGS, 1);
      return breaker.probeIn() / 1000;
    });
  }
  const refusals = (count: number) => Array.from({ length: count }, () => ({ newRefusal: true }));

  it.for<[string, Parameters<typeof waitsAfter>[0], number[]]>([
    ['doubles its wait up to a minute', Array(8).fill({}), [1, 2, 4, 8, 16, 32, 60, 60]],
    ['probes when the budget ends', [{}, { failedAt: 1e6 - 500 }, { failedAt: 1e6 }], [1, 0.5, 4]],
    ['tries the next file at once after a refusal', [...refusals(30), {}], [...Array(30).fill(0), 1]],
    ['but not for ever', refusals(102), [...Array(100).fill(0), 1, 2]],
  ])('%s', ([, failures, waits]) => expect(waitsAfter(failures)).toEqual(waits));

  it('announces an outage at the second failure, and forgets it at the first success', () => {
    const breaker = new CircuitBreaker();
    const announced = [1, 2].map(() => (waitsAfter([{}], breaker), breaker.announced));
    breaker.succeeded();
    expect([announced, breaker.outage, waitsAfter([{}], breaker)]).toEqual([[false, true], undefined, [1]]);
  });
});
