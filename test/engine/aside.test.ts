import * as fs from 'node:fs';
import { expect, test, vi } from 'vitest';
import { putBack } from '../../src/engine/completion/aside.ts';
import * as libc from '../../src/fs/libc.ts';
import { rig } from '../support/rig.ts';
import { listTree, readTree, scratch, writeTree } from '../support/scratch.ts';
import { sourceOn } from '../sources/directory/harness.ts';

vi.mock('node:fs', async (original) => {
  const real = await original<typeof fs>();
  return { ...real, linkSync: vi.fn(real.linkSync), renameSync: vi.fn(real.renameSync) };
});

vi.mock('../../src/fs/libc.ts', { spy: true });

const real = await vi.importActual<typeof fs>('node:fs');

test('a file that gets its name back does not replace one that a producer makes at that moment', () => {
  const root = scratch();
  writeTree(root, { aside: 'earlier' });
  // As on a file system that has no exclusive rename.
  vi.mocked(libc.tryRenameExclusive).mockReturnValueOnce(false);
  for (const call of ['linkSync', 'renameSync'] as const) {
    vi.mocked(fs[call]).mockImplementationOnce((from, to) => {
      writeTree(root, { 'a.csv': 'later' });
      real[call](from, to);
    });
  }
  putBack(root, 'aside', 'a.csv');
  vi.resetAllMocks();
  expect(readTree(root)).toEqual({ 'a.csv': 'later', 'a.1.csv': 'earlier' });
});

test('a renewed marker that a crash caught in its removal still releases its file', async () => {
  const marked = { readiness: { strategy: 'marker', suffix: '.done' } } as const;
  const { source, root } = sourceOn({ 'a.done': '' }, marked);
  vi.mocked(fs.renameSync).mockImplementationOnce((from, to) => {
    writeTree(root, { a: 'next', 'a.done': 'renewed' });
    real.renameSync(from, to);
    throw new Error('Crash');
  });
  await expect(source.removed('a')).rejects.toThrow('Crash');

  const component = rig({ ingress: { ...marked, path: root } });
  await component.start();
  await expect.poll(() => listTree(root)).toEqual([]);
  expect(readTree(component.outbox)).toEqual({ a: 'next' });
});
