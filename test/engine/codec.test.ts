import fc from 'fast-check';
import { expect, it } from 'vitest';
import { recordPacking } from '../../src/engine/queue/codec.ts';
import type { FileRecord } from '../../src/engine/queue/record.ts';
import { textKey } from '../../src/store/table.ts';

it('gives back any record as it was, after its trip through JSON', () => {
  const few = fc.constantFrom(0, 1.5);
  const leg = fc.record(
    {
      done: fc.constant(true),
      delivery: fc.record({ name: fc.string(), size: few, mtimeMs: few, crc: fc.nat() }),
      checkpoint: fc.constant({ name: 'a', acknowledged: 1, state: [1] }),
      pauses: fc.constant(1),
    },
    { requiredKeys: [] },
  );
  const record = fc.record({
    path: fc.constantFrom('a/b', 'line\nbreak', 'n'.repeat(400)),
    id: fc.nat(),
    version: fc.record({ ino: fc.nat(), size: few, mtimeMs: few, ctimeMs: few }),
    queuedAt: fc.nat(),
    state: fc.constantFrom('queued', 'kept'),
    legs: fc.dictionary(fc.constantFrom('one', 'two'), leg),
    counted: fc.constantFrom(true, undefined),
  });
  const property = fc.property(record, (value) => {
    const key = textKey(value.path);
    const stored = JSON.parse(JSON.stringify(recordPacking.pack(value as FileRecord, key)));
    expect(recordPacking.unpack(stored, key)).toEqual(value);
  });
  fc.assert(property, { seed: 5, numRuns: 500 });
});
