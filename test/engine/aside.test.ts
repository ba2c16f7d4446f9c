import * as fs from 'node:fs';
import { expect, test, vi } from 'vitest';
import { putBack } from '../../src/engine/completion/aside.ts';
import * as disk from '../../src/fs/calls.ts';
import * as libc from '../../src/fs/libc.ts';
import { rig } from '../support/rig.ts';
import { listTree, readTree, scratch, writeTree } from '../support/scratch.ts';
import { sourceOn } from '../sources/directory/harness.ts';

vi.mock('../../src/fs/calls.ts', { spy: true });
vi.mock('../../src/fs/libc.ts', { spy: true });

test('a file that gets its name back does not replace one that a producer makes at that moment', async () => {
  const root = scratch();
  writeTree(root, { aside: 'earlier' });
  // As on a file system that has no exclusive rename.
  vi.mocked(libc.tryRenameExclusive).mockReturnValueOnce(false);
  for (const [call, real] of [
    ['link', fs.linkSync],
    ['renameInPlace', fs.renameSync],
  ] as const) {
    vi.mocked(disk[call]).mockImplementationOnce(async (from, to) => {
      writeTree(root, { 'a.csv': 'later' });
      real(from, to);
    });
  }
  await putBack(root, 'aside', 'a.csv');
  vi.resetAllMocks();
  expect(readTree(root)).toEqual({ 'a.csv': 'later', 'a.1.csv': 'earlier' });
});

test('a renewed marker that a crash caught in its removal still releases its file', async () => {
  const marked = { readiness: { strategy: 'marker', suffix: '.done' } } as const;
  const { source, root } = sourceOn({ 'a.done': '' }, marked);
  vi.mocked(disk.renameInPlace).mockImplementationOnce((from, to) => {
    writeTree(root, { a: 'next', 'a.done': 'renewed' });
    fs.renameSync(from, to);
    throw new Error('Crash');
  });
  await expect(source.removed('a')).rejects.toThrow('Crash');

  const component = rig({ ingress: { ...marked, path: root } });
  await component.start();
  await expect.poll(() => listTree(root)).toEqual([]);
  expect(readTree(component.outbox)).toEqual({ a: 'next' });
});
