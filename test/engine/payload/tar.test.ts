import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { Entry } from '../../../src/engine/payload/format.ts';
import { tar } from '../../../src/engine/payload/tar.ts';
import { describeWith } from '../../support/debian-suite.ts';
import { run } from '../../support/processes.ts';
import { listTree, scratch } from '../../support/scratch.ts';

const entry = (name: string, rest: Partial<Entry> = {}): Entry => ({
  name,
  mtimeMs: 1_800_000_000_999.9,
  mode: 0o640,
  bytes: Buffer.from(name),
  sentBytes: 0,
  ...rest,
});
const encoded = (file: Entry) => Buffer.concat(tar.encode(file)!.chunks);

const unit = fc.oneof(fc.constantFrom(...'ab. \n\\=-é温🌡'), fc.constant('x'.repeat(15)));
const segment = fc.string({ unit, minLength: 1, maxLength: 15, size: 'max' }).filter((name) => !/^\.\.?$/.test(name));
const random = fc.record({
  name: fc.array(segment, { minLength: 1, maxLength: 6 }).map((names) => names.join('/')),
  mtimeMs: fc.oneof(fc.integer({ min: 0, max: 2e12 }), fc.integer({ min: -2e12, max: 1e13 })),
  mode: fc.integer({ min: 0, max: 0o777 }).map((mode) => mode | 0o400),
  bytes: fc.uint8Array({ maxLength: 1100, size: 'max' }).map((bytes) => Buffer.from(bytes)),
  sentBytes: fc.nat(5),
});
/** Around the ends of the header's name and prefix fields, and of a block. */
const LENGTHS = [0, 98, 99, 100, 101, 129, 130, 131, 154, 155, 156, 255, 511, 512, 513];
const NAMES = LENGTHS.filter((length) => length > 0 && length < 256).map((length) => 'n'.repeat(length));
const ENTRIES = [
  ...NAMES.flatMap((name) => [name, ...NAMES.map((folder) => `${folder.toUpperCase()}/${name}`)]).map((n) => entry(n)),
  ...LENGTHS.map((length) => entry(`size-${length}`, { bytes: Buffer.alloc(length, 1) })),
  ...fc.sample(random, { seed: 1, numRuns: 300 }).map((file, index) => ({ ...file, name: `${index}${file.name}` })),
];

async function expectExtracted(extract: (archive: string, folder: string) => Promise<unknown>) {
  const [archive, folder] = [join(scratch(), 'a.tar'), scratch()];
  writeFileSync(archive, Buffer.concat([...ENTRIES.map(encoded), tar.trailer]));
  await extract(archive, folder);
  expect(listTree(folder)).toEqual(ENTRIES.map(({ name }) => name).sort());
  for (const { name, bytes, mode, mtimeMs } of ENTRIES) {
    const stats = statSync(join(folder, name));
    expect([stats.mode & 0o7777, stats.mtimeMs], name).toEqual([mode, Math.floor(mtimeMs / 1000) * 1000]);
    expect(readFileSync(join(folder, name)).equals(bytes), name).toBe(true);
  }
}

test('stock tar gives back paths, bytes, modes and times', () =>
  expectExtracted((archive, folder) => run('tar', ['-xpf', archive, '-C', folder])));

await describeWith('Python', 'python3', run('python3', ['--version']), () => {
  const script = `import sys, tarfile
archive = tarfile.open(sys.argv[1])
assert all(not (member.uname or member.gname or member.uid or member.gid) for member in archive)
archive.extraction_filter = lambda member, path: member
archive.extractall(sys.argv[2])`;
  test('gives back paths, bytes, modes and times, and finds no owner', () =>
    expectExtracted((archive, folder) => run('python3', ['-X', 'utf8', '-c', script, archive, folder])));
});

test('only a name that the header cannot hold costs an extended header', () => {
  const blocks = (name: string) => encoded(entry(name, { bytes: Buffer.alloc(0) })).length / 512;
  expect(['a.csv', `${'a'.repeat(150)}/${'b'.repeat(99)}`, 'a'.repeat(101), 'é'].map(blocks)).toEqual([1, 1, 3, 3]);
});

test('a name that could not be extracted goes alone', () => {
  expect([255, 256].map((length) => tar.placeOf(`a/${'n'.repeat(length)}/b`) !== undefined)).toEqual([true, false]);
});
