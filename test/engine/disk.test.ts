import { mkdirSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { crc32c } from '@node-rs/crc32';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { asidePath, originOf } from '../../src/engine/completion/aside.ts';
import { firstFreeName, tagName } from '../../src/fs/names.ts';
import { FileChanged, OpenFile, withFile } from '../../src/engine/payload/open-file.ts';
import type { FileRecord } from '../../src/engine/queue/record.ts';
import { run } from '../support/processes.ts';
import { noise } from '../support/rig.ts';
import { scratch } from '../support/scratch.ts';

it('gives the right CRC32C for any range, whatever ranges were read before', async () => {
  const path = join(scratch(), 'file');
  const bytes = noise(400_000);
  writeFileSync(path, bytes);
  const offset = fc.oneof(fc.nat(bytes.length), fc.constantFrom(0, 100_000, 200_000, bytes.length));
  const range = fc.tuple(offset, offset).map(([a, b]) => ({ start: Math.min(a, b), end: Math.max(a, b) }));
  const property = fc.asyncProperty(fc.array(range, { maxLength: 5 }), range, (reads, wanted) =>
    withFile(path, async (file) => {
      await Promise.all(reads.map((read) => file.read(() => undefined, read)));
      expect(await file.crc32c(wanted)).toBe(crc32c(bytes.subarray(wanted.start, wanted.end)));
    }),
  );
  await fc.assert(property, { seed: 2, numRuns: 100 });
});

it('opens no link and no pipe, and notices a parent that has become a link', async () => {
  const root = scratch();
  mkdirSync(join(root, 'dir'));
  writeFileSync(join(root, 'dir/file'), 'x');
  symlinkSync('dir/file', join(root, 'link'));
  await run('mkfifo', [join(root, 'pipe')]);
  await expect(OpenFile.open(join(root, 'link'))).rejects.toThrow(FileChanged);
  await expect(OpenFile.open(join(root, 'pipe'))).rejects.toThrow(FileChanged);

  const path = join(root, 'dir/file');
  await withFile(path, async (file) => file.assertAt(path));
  renameSync(join(root, 'dir'), join(root, 'elsewhere'));
  symlinkSync('elsewhere', join(root, 'dir'));
  await expect(withFile(path, async (file) => file.assertAt(path))).rejects.toThrow(FileChanged);
});

it.each([
  ['a.csv', 'a.1.csv'],
  ['d.x/a.tar.gz', 'd.x/a.1.tar.gz'],
  ['a.jsonl.zst', 'a.1.jsonl.zst'],
  ['A.CSV.GZ.gpg', 'A.1.CSV.GZ.gpg'],
  ['part.snappy.parquet', 'part.1.snappy.parquet'],
  ['plc.example.com.csv', 'plc.example.com.1.csv'],
  ['a.2027.01.02.csv.gz', 'a.2027.01.02.1.csv.gz'],
  ['a.2027-01-02.gz', 'a.2027-01-02.1.gz'],
  ['model.v2.zip', 'model.v2.1.zip'],
  ['firmware-4.2.7', 'firmware-4.2.7.1'],
  ['image.001', 'image.1.001'],
  ['.env.gz', '.env.1.gz'],
  ['a', 'a.1'],
  ['.env', '.env.1'],
])('numbers %s as %s', (name, numbered) => {
  expect(firstFreeName(name, (candidate) => candidate === name)).toBe(numbered);
});

it('makes no name too long for a file system, and cuts no character in half', () => {
  const name = fc.string({ unit: fc.constantFrom('a', '.', 'é', '😀'), minLength: 3, maxLength: 250, size: 'max' });
  const property = fc.property(name, (path) => {
    const aside = asidePath({ path, id: 1e15 } as FileRecord);
    for (const made of [tagName(path, '20270101T000000Z-0123456789ab'), aside]) {
      expect(Buffer.byteLength(made)).toBeLessThanOrEqual(255);
      expect(Buffer.from(made).toString()).toBe(made);
    }
    if (Buffer.byteLength(path) < 230) expect(originOf(`d/${aside}`)).toBe(`d/${path}`);
  });
  fc.assert(property, { seed: 3 });
});
