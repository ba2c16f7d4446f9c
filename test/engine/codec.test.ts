import fc from 'fast-check';
import { expect, it } from 'vitest';
import { recordCodec } from '../../src/engine/queue/codec.ts';
import { textKey } from '../../src/store/table.ts';
import { anyRecord } from './arbitraries.ts';

it('gives back any record as it was, after its trip through JSON', () => {
  const property = fc.property(anyRecord, (record) => {
    const key = textKey(record.path);
    const stored = JSON.parse(JSON.stringify(recordCodec.pack(record, key)));
    expect(recordCodec.unpack(stored, key)).toEqual(record);
  });
  fc.assert(property, { seed: 5, numRuns: 500 });
});
