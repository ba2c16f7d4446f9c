import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decodeName, osPath, percentEncode } from '../../src/fs/byte-names.ts';

const piece = fc.oneof(
  fc.uint8Array({ maxLength: 3 }).map((bytes) => Buffer.from(bytes)),
  fc.string({ unit: 'binary', maxLength: 3 }).map((text) => Buffer.from(text)),
);

test('any bytes come back from their string, and have a spelling that is valid text', () => {
  const property = fc.property(fc.array(piece), (pieces) => {
    const bytes = Buffer.concat(pieces);
    expect(Buffer.from(osPath(decodeName(bytes)))).toEqual(bytes);
    expect(percentEncode(decodeName(bytes)).isWellFormed()).toBe(true);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
