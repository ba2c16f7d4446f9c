import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Folder } from '../../../src/sources/directory/folder.ts';
import { scratch, writeTree } from '../../support/scratch.ts';
import { sourceOn } from './harness.ts';

test('a scan offers every file of a tree once, all with one time of discovery', async () => {
  const files = Object.fromEntries(Array.from({ length: 700 }, (_, i) => [`${i % 2 ? 'a/b/' : ''}f${i}`, '']));
  const { source, intake, offered, report } = sourceOn(files);
  const offer = vi.spyOn(intake, 'offer');
  await source.scan();
  await source.scan();
  expect(offered()).toEqual(Object.keys(files).sort());
  expect(offer).toHaveBeenCalledTimes(700);
  expect(new Set([...intake.offers.values()].map(({ foundAt }) => foundAt)).size).toBe(1);
  expect(report()).toMatchObject({ seen: 700, notReady: 0, errors: [] });
});

test('subdirectories are left alone unless it is recursive', async () => {
  const { source, offered } = sourceOn({ a: '', 'sub/b': '' }, { recursive: false });
  await source.scan();
  expect(offered()).toEqual(['a']);
});

test('exclude wins over include, and excluded directories are not entered', async () => {
  const files = { 'a.csv': '', 'x/b.csv': '', 'x/old.csv': '', 'c.txt': '', 'sent/d.csv': '', 'sent2/e.csv': '' };
  const { source, offered, report } = sourceOn(files, { include: ['*.csv'], exclude: ['*old*'] }, ['sent']);
  await source.scan();
  expect(offered()).toEqual(['a.csv', 'sent2/e.csv', 'x/b.csv']);
  expect(report()).toMatchObject({ skipped: { filtered: 3 }, examples: [] });
});

test('whatever is skipped is counted and named', async () => {
  const { source, at, offered, report } = sourceOn({ 'real\ufffd': '', 'a.tmp': '', '.git/config': '' });
  const outside = scratch();
  writeTree(outside, { secret: '' });
  symlinkSync(outside, at('directory-link'));
  symlinkSync(`${outside}/secret`, at('file-link'));
  execFileSync('mkfifo', [at('pipe')]);
  writeFileSync(Buffer.concat([Buffer.from(at('real')), Buffer.of(0xff)]), '');
  await source.scan();
  expect(offered()).toEqual(['real\udcff', 'real\ufffd']);
  expect(report().skipped).toEqual({ temporaryName: 2, link: 2, special: 1 });
  expect(report().examples).toContainEqual({ path: '.git', reason: 'temporaryName' });
});

test('an empty list of temporary names lets them all through', async () => {
  const { source, offered } = sourceOn({ 'a.tmp': '', '.git/config': '' }, { tempNames: [] });
  await source.scan();
  expect(offered()).toEqual(['.git/config', 'a.tmp']);
});

test('a file that was set aside is reclaimed whatever the filters say', async () => {
  const { source, intake, offered } = sourceOn({ 'x/.a.fr-aside': '' }, { include: ['*.csv'] });
  await source.scan();
  expect([intake.reclaimed, offered()]).toEqual([['x/.a.fr-aside'], []]);
});

test('ready globs see the relative path, and the full one if they begin at the top', async () => {
  const ready = ['data_*', '/spool/in/*.bin', '*spool*'];
  const files = { data_1: '', 'a.bin': '', other: '' };
  const { source, offered } = sourceOn(files, { path: '/spool/in', readiness: { strategy: 'glob', ready } });
  await source.scan();
  expect(offered()).toEqual(['a.bin', 'data_1']);
});

test('scans asked for during one become a single further scan', async () => {
  const { source, intake } = sourceOn({ a: '' });
  await Promise.all([source.scan(), source.scan(), source.scan(), source.scan()]);
  expect(intake.reports).toHaveLength(2);
});

test('a scan waits for room in the queue, and stopping releases its caller with nothing offered', async () => {
  const { source, intake, offered } = sourceOn({ a: '' });
  let makeRoom!: () => void;
  const room = vi.spyOn(intake, 'room').mockReturnValueOnce(new Promise((resolve) => (makeRoom = resolve)));
  const scan = source.scan();
  await expect.poll(() => room).toHaveBeenCalled();
  await source.stop();
  await scan;
  makeRoom();
  await source.scan();
  expect([offered(), intake.reports]).toEqual([[], []]);
});

test.each(['requireMounted', 'room', 'knows', 'offer'] as const)('a failure of %s is reported', async (method) => {
  const { source, root, intake, offered, report } = sourceOn({ a: '' });
  const error = new Error('no');
  vi.spyOn(intake, method).mockImplementationOnce(() => {
    throw error;
  });
  await source.scan();
  expect([report().errors, offered()]).toEqual([[{ path: root, error }], []]);
  await source.scan();
  expect(offered()).toEqual(['a']);
});

test('a directory that cannot be read is reported, and the rest are still scanned', async () => {
  const { source, at, offered, report } = sourceOn({ 'a/1': '', 'closed/2': '', 'z/3': '' });
  const error = Object.assign(new Error('denied'), { code: 'EACCES' });
  const open = Folder.open;
  const closed = vi.spyOn(Folder, 'open');
  closed.mockImplementation((root, path) => (path === 'closed' ? Promise.reject(error) : open(root, path)));
  onTestFinished(() => closed.mockRestore());
  await source.scan();
  expect(offered()).toEqual(['a/1', 'z/3']);
  expect(report()).toMatchObject({ skipped: { unreadable: 1 }, errors: [{ path: at('closed'), error }] });
});

test('a root that is gone, or has become a link, is reported', async () => {
  const { source, root, offered, report } = sourceOn({});
  rmSync(root, { recursive: true });
  await source.scan();
  expect(report().errors).toMatchObject([{ path: root, error: { code: 'ENOENT' } }]);

  const outside = scratch();
  writeTree(outside, { secret: '' });
  symlinkSync(outside, root);
  await source.scan();
  expect([report().errors, offered()]).toMatchObject([[{ path: root }], []]);
});

test('a recheck offers nothing through a link, above the root or in an excluded directory', async () => {
  const { source, at, offered } = sourceOn({ a: '', 'sent/b': '', '../secret': '' }, { tempNames: [] }, ['sent']);
  mkdirSync(at('x'));
  symlinkSync(at('..'), at('link'));
  for (const path of ['link/secret', '../secret', 'x/../../secret', '..', 'sent/b', 'a']) source.recheck(path);
  await expect.poll(() => source.settling).toBe(false);
  await source.scan();
  expect(offered()).toEqual(['a']);
});
