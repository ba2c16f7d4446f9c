import fc from 'fast-check';
import { expect, test } from 'vitest';
import { SeenSequences } from '../../../src/sources/records/seen-sequences.ts';

test('a message is new once, in any order of delivery and across restarts', () => {
  const step = fc.tuple(fc.integer({ min: 1, max: 30 }), fc.constantFrom('claim', 'claim', 'restart', 'remove'));
  const property = fc.property(fc.array(step, { size: 'large' }), (steps) => {
    let taken = new SeenSequences('s', undefined);
    const model = new Set<number>();
    for (const [sequence, action] of steps) {
      if (action === 'restart') taken = new SeenSequences('s', JSON.parse(JSON.stringify(taken.position)));
      expect(taken.claim(sequence, BigInt(sequence))).toBe(!model.has(sequence));
      model.add(sequence);
      if (action !== 'remove') continue;
      taken.remove(sequence, sequence);
      model.delete(sequence);
    }
    expect(taken.position.ranges).toHaveLength([...model].filter((sequence) => !model.has(sequence - 1)).length);
  });
  fc.assert(property, { seed: 6 });
});

test('numbers that come again are new in another stream, or with a later time', () => {
  const taken = new SeenSequences('first', undefined);
  for (const sequence of [1, 2, 3]) taken.claim(sequence, BigInt(100 + sequence));
  expect(new SeenSequences('second', taken.position).claim(1, 5n)).toBe(true);
  expect([taken.claim(2, 200n), taken.claim(3, 201n), taken.claim(2, 200n), taken.claim(1, 101n)]).toEqual([
    true,
    true,
    false,
    false,
  ]);
});
