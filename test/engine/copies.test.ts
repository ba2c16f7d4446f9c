import { chmodSync, closeSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { openCopy } from '../../src/engine/copies.ts';
import { scratch } from '../support/scratch.ts';

async function modeOfOpened(path: string, mode: number, gid: number) {
  closeSync(await openCopy(path, { mode, gid }));
  return (statSync(path).mode & 0o777).toString(8);
}

it.for([
  ['640', 'the same', '640'],
  ['640', 'another', '600'],
  ['604', 'another', '600'],
  ['755', 'another', '644'],
  ['040', 'the same', '640'],
])('copies a file of mode %s in %s group as %s', async ([mode, group, expected]) => {
  const directory = scratch();
  const gid = statSync(directory).gid + (group === 'another' ? 1 : 0);
  expect(await modeOfOpened(join(directory, 'copy'), parseInt(mode, 8), gid)).toBe(expected);
});

it('narrows a part that was begun while its source was public', async () => {
  const path = join(scratch(), 'part');
  writeFileSync(path, 'begun');
  chmodSync(path, 0o644);
  expect(await modeOfOpened(path, 0o600, statSync(path).gid)).toBe('600');
});
