import { expect, it, onTestFinished, vi } from 'vitest';
import { unlink } from '../../src/fs/calls.ts';
import { gate, rig } from '../support/rig.ts';
import { listTree } from '../support/scratch.ts';

vi.mock('../../src/fs/calls.ts', { spy: true });

it('deletes large files two at a time, so that they leave threads for the rest', async () => {
  const real = await vi.importActual('../../src/fs/calls.ts');
  const component = rig();
  const disk = gate();
  onTestFinished(disk.open);
  let held = 0;
  vi.mocked(unlink).mockImplementation(async (path) => {
    if (`${path}`.includes('/.large') && !`${path}`.endsWith('.part')) await (held++, disk.opened);
    return real.unlink(path);
  });
  component.drop(Object.fromEntries([1, 2, 3, 4].map((number) => [`large${number}`, 'x'.repeat(2 ** 21)])));
  await component.start();
  await expect.poll(() => listTree(component.inbox).filter((name) => name.startsWith('.large'))).toHaveLength(4);

  component.drop({ small: 'x' });
  await expect.poll(() => component.eventsOf('file-deleted')).toHaveLength(1);
  expect(held).toBe(2);
  disk.open();
  await component.drained();
  expect(listTree(component.inbox)).toEqual([]);
});
