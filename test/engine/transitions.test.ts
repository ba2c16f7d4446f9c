import fc from 'fast-check';
import { expect, it } from 'vitest';
import { checkpointOf, type LegEvent } from '../../src/engine/queue/leg.ts';
import { legOf, type FileRecord } from '../../src/engine/queue/record.ts';
import { enter, transition, type FileEvent, type Rules } from '../../src/engine/queue/transitions.ts';
import * as any from './arbitraries.ts';

const RULES: Rules = {
  destinations: ['one', 'two'],
  whenDelivered: 'confirmed',
  whenGivenUp: 'exhausted',
  auditKept: true,
  onRequestOnly: false,
};
const file = { path: 'a', id: 1, version: { ino: 1, size: 1, mtimeMs: 1, ctimeMs: 1 }, queuedAt: 1 };
const on = (destination: string, event: LegEvent): FileEvent => ({ type: 'leg', destination, event });
const delivered = (to: string) =>
  on(to, { type: 'delivered', sent: true, delivery: { name: 'a', size: 1, mtimeMs: 1, crc: 1 } });
const failed = (to: string) =>
  on(to, { type: 'failed', failure: { attempts: 1, setbacks: 1, since: 0, dueAt: 0, lastError: '' } });
const gaveUp = (to: string, inOutage = false) =>
  on(to, {
    type: 'gaveUp',
    exhaustion: { attempts: 1, lastError: '', destination: to, lastTry: 0, bytesDone: 0, inOutage },
  });
const revived = (to: string) => on(to, { type: 'revived', outageOver: true });
const postponed = (givenUp: boolean): FileEvent => ({
  type: 'postponed',
  cleanup: { attempts: 1, dueAt: 1, lastError: '', cause: 'error' },
  givenUp,
});
const both = [delivered('one'), delivered('two')];

it.for<[string, FileEvent[], Partial<Rules>, string | undefined]>([
  ['one of two has it', [delivered('one')], {}, 'queued'],
  ['both have it', both, {}, 'confirmed'],
  ['both have it, under keep', both, { whenDelivered: 'kept' }, 'kept'],
  ['one fails', [failed('one')], {}, 'failed'],
  ['one fails, then takes it', [failed('one'), delivered('one')], {}, 'queued'],
  ['one is given up while the other is pending', [gaveUp('one')], {}, 'failed'],
  ['one is given up and the other has it', [gaveUp('one'), delivered('two')], {}, 'exhausted'],
  ['the same, with a failedDir', [gaveUp('one'), delivered('two')], { whenGivenUp: 'quarantining' }, 'quarantining'],
  ['an outage that exhausted it ends', [gaveUp('one', true), delivered('two'), revived('one')], {}, 'queued'],
  ['an outage ends at the other', [gaveUp('one', true), delivered('two'), revived('two')], {}, 'exhausted'],
  ['an outage ends that was not the cause', [gaveUp('one'), delivered('two'), revived('one')], {}, 'exhausted'],
  ['an operator retries it', [gaveUp('one'), gaveUp('two'), { type: 'retried' }], {}, 'queued'],
  ['it changes, and a transfer then ends', [delivered('one'), { type: 'changed' }, delivered('two')], {}, 'changed'],
  ['its removal fails', [...both, postponed(false)], {}, 'confirmed'],
  ['its removal fails too often', [...both, postponed(true)], {}, 'cleanup_failed'],
  ['and is retried', [...both, postponed(true), { type: 'retried' }], {}, 'confirmed'],
  ['it is removed', [...both, { type: 'removed' }], {}, undefined],
])('%s', ([, events, changes, state]) => {
  const rules = { ...RULES, ...changes };
  let record: FileRecord | undefined = enter(undefined, { type: 'offered', file }, rules);
  for (const event of events) record = transition(record!, event, rules);
  expect(record?.state).toBe(state);
});

const type = <Type extends string>(...types: Type[]) => fc.constantFrom(...types);
const anyLegEvent: fc.Arbitrary<LegEvent> = fc.oneof(
  fc.record({ type: type('checkpointed'), checkpoint: any.anyCheckpoint }),
  fc.record({ type: type('failed'), failure: any.anyFailure }),
  fc.record({ type: type('gaveUp'), exhaustion: any.anyExhaustion }),
  fc.record({ type: type('delivered'), delivery: any.anyDelivery, sent: fc.boolean() }),
  fc.record({ type: type('revived'), outageOver: fc.boolean() }),
);
const anyEvent = fc.oneof(
  { weight: 6, arbitrary: fc.record({ type: type('leg'), destination: any.anyDestination, event: anyLegEvent }) },
  fc.record({ type: type('changed', 'retried', 'reconfigured') }),
  fc.record({ type: type('deliveredEarlier'), destination: any.anyDestination, delivery: any.anyDelivery }),
  fc.record({ type: type('postponed'), cleanup: any.anyCleanup, givenUp: fc.boolean() }),
  fc.record({ type: type('released'), othersWaiting: fc.boolean(), unchanged: fc.boolean() }),
  fc.record({ type: type('offered', 'requested', 'assigned'), version: any.anyVersion }),
);

it('confirms a file only when every destination has reported this very version, whatever else happens', () => {
  let confirmations = 0;
  const property = fc.property(fc.array(anyEvent, { size: 'large' }), (events) => {
    let record = enter(undefined, { type: 'offered', file }, RULES);
    let reported = new Set<string>();
    for (const event of events) {
      const { id } = record;
      if ('version' in event) {
        const next = { ...file, id: id + 1, version: event.version };
        record = enter(record, { type: event.type, file: next, job: 'job', crc: 0 }, RULES);
      } else record = transition(record, event, RULES)!;
      if (record.id !== id) reported = new Set();
      if (event.type === 'leg' && event.event.type === 'delivered') reported.add(event.destination);

      const pending = RULES.destinations.some((key) => legOf(record, key).status === 'pending');
      if (record.state === 'queued' || record.state === 'failed') expect(pending).toBe(true);
      if (record.state === 'exhausted') expect(pending).toBe(false);
      if (record.state !== 'confirmed' && record.state !== 'cleanup_failed') continue;
      expect(reported.size).toBe(2);
      confirmations++;
    }
  });
  fc.assert(property, { seed: 3, numRuns: 300 });
  expect(confirmations).toBeGreaterThan(100);
});

it('gives a job a fresh try at a destination that was given up, while another is still pending', () => {
  const record = transition(enter(undefined, { type: 'offered', file }, RULES), gaveUp('one'), RULES);
  const assigned = enter(record, { type: 'assigned', file: { ...file, id: 2 }, job: 'job', crc: 0 }, RULES);
  expect([assigned.state, legOf(assigned, 'one').status]).toEqual(['queued', 'pending']);
});

it('keeps the error of a failed file whose upload is abandoned', () => {
  const checkpoint = { name: 'a', acknowledged: 1, state: 1 };
  const events: FileEvent[] = [
    on('one', { type: 'checkpointed', checkpoint }),
    failed('one'),
    { type: 'uploadAbandoned', destination: 'one' },
  ];
  let record = enter(undefined, { type: 'offered', file }, RULES);
  for (const event of events) record = transition(record, event, RULES)!;
  expect(record).toMatchObject({ state: 'failed', legs: { one: { failure: { attempts: 1 } } } });
  expect(checkpointOf(legOf(record, 'one'))).toBeUndefined();
});
