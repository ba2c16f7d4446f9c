import { mkdirSync, renameSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import parcel, { type Event } from '@parcel/watcher';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { log } from '../../../src/common/log.ts';
import * as surveys from '../../../src/sources/directory/survey.ts';
import { BURST, MAX_SUBSCRIPTIONS, MAX_WATCHED_ENTRIES, Watcher } from '../../../src/sources/directory/watcher.ts';
import { scratch, writeTree } from '../../support/scratch.ts';
import { sourceOn } from './harness.ts';

afterEach(() => vi.restoreAllMocks());

const { Survey } = surveys;

/** Makes each walk count as ten seconds spent on a million entries. */
function costlyWalks() {
  return vi.spyOn(surveys, 'Survey').mockImplementation(function () {
    return Object.assign(new Survey(), { entries: 1e6, begunAt: -10_000 });
  });
}

/** Subscriptions that hear nothing but what the test tells them. */
function deafWatcher() {
  const unsubscribe = vi.fn(async () => {});
  const subscribe = vi.spyOn(parcel, 'subscribe').mockResolvedValue({ unsubscribe });
  const tell = (error: Error | null, events: Event[]) => subscribe.mock.lastCall![1](error, events);
  return { subscribe, unsubscribe, tell };
}

test('scanning alone subscribes to nothing', async () => {
  const { subscribe } = deafWatcher();
  await sourceOn({ a: '' }).source.scan();
  expect(subscribe).not.toHaveBeenCalled();
});

test('events offer new files, by the same filters as a scan and without one', async () => {
  const { root, at, intake, offered, watching } = sourceOn({ 'x/a': '', 'sent/a': '' }, { exclude: ['*.log'] }, [
    'sent',
  ]);
  await watching();
  writeTree(root, { 'x/b.tmp': '', 'c.tmp': '', 'd.log': '', 'sent/e': '', '.cache/f': '', '.g.fr-aside': '' });
  renameSync(at('x/b.tmp'), at('x/b'));
  await expect.poll(offered).toEqual(['x/a', 'x/b']);
  expect([intake.reports.length, intake.reclaimed]).toEqual([2, []]);
});

test('events below the top are ignored unless it is recursive', async () => {
  const { root, offered, watching } = sourceOn({ 'x/a': '' }, { recursive: false });
  await watching();
  writeTree(root, { 'x/b': '', 'y/c': '', d: '' });
  await expect.poll(offered).toEqual(['d']);
});

test('trees that are made, moved in or renamed are found and then watched, without a full scan', async () => {
  const { root, at, intake, offered, watching } = sourceOn({});
  await watching();
  const made = Array.from({ length: 20 }, (_, i) => `made${i}/b/c/`);
  const arrive = async (directories: string[], name: string) => {
    const paths = directories.map((directory) => directory + name);
    writeTree(root, Object.fromEntries(paths.map((path) => [path, ''])));
    await expect.poll(offered).toEqual(expect.arrayContaining(paths));
  };
  await arrive(made, 'first');
  writeTree(at('../staged'), { 'b/c/first': '' });
  renameSync(at('../staged'), at('moved'));
  await expect.poll(offered).toContain('moved/b/c/first');
  await arrive([...made, 'moved/b/c/'], 'second');
  await arrive([...made, 'moved/b/c/'], 'third');

  renameSync(at('moved'), at('renamed'));
  await expect.poll(offered).toContain('renamed/b/c/third');
  await arrive(['renamed/b/c/'], 'fourth');
  await arrive(['renamed/b/c/'], 'fifth');
  expect(intake.reports).toHaveLength(2);
});

test.each([
  ['removed', (root: string) => rmSync(root, { recursive: true })],
  ['moved away', (root: string) => renameSync(root, `${root}.old`)],
])('a root that is %s and made again is watched again', async (_, lose) => {
  const { root, offered, watching } = sourceOn({ 'x/a': '' });
  await watching();
  lose(root);
  for (const path of ['x/b', 'x/c', 'x/d']) {
    writeTree(root, { [path]: '' });
    await expect.poll(offered).toContain(path);
  }
});

test('a root that is missing at the start is picked up when it appears', async () => {
  const { source, root, offered, report } = sourceOn({});
  rmSync(root, { recursive: true });
  source.watch();
  await expect.poll(() => report()?.errors).toHaveLength(1);
  writeTree(root, { a: '' });
  await expect.poll(offered).toEqual(['a']);
});

test('it can be stopped and started again, and finds what came in between', async () => {
  const { source, at, offered, watching } = sourceOn({});
  await watching();
  await source.stop();
  writeFileSync(at('a'), '');
  await watching();
  writeFileSync(at('b'), '');
  await expect.poll(offered).toEqual(['a', 'b']);
});

test('periodic scans find what raised no event', async () => {
  deafWatcher();
  const { at, offered, watching } = sourceOn({}, { rescanSecs: 1 });
  await watching();
  writeFileSync(at('a'), '');
  await expect.poll(offered).toEqual(['a']);
});

test.each(['a burst that could overflow the kernel’s queue', 'a broken watch'])(
  '%s brings on a scan',
  async (cause) => {
    const { tell } = deafWatcher();
    const { at, offered, watching } = sourceOn({});
    await watching();
    writeFileSync(at('unheard'), '');
    if (cause === 'a broken watch') tell(new Error('broken'), []);
    else tell(null, Array<Event>(BURST).fill({ type: 'delete', path: at('other') }));
    await expect.poll(offered).toEqual(['unheard']);
  },
);

test('a refused subscription is logged once and tried again, while scans go on', async () => {
  const warn = vi.spyOn(log, 'warn').mockReturnValue();
  const { subscribe } = deafWatcher();
  subscribe.mockRejectedValue(new Error('No space left on device'));
  const { source, at, offered } = sourceOn({}, { rescanSecs: 1 });
  source.watch();
  await expect.poll(() => subscribe.mock.calls.length).toBeGreaterThan(1);
  writeFileSync(at('a'), '');
  await expect.poll(offered).toEqual(['a']);
  expect(warn.mock.calls).toEqual([[expect.stringContaining('No space left on device')]]);
});

test('more new trees than there may be subscriptions are folded into one at the next periodic scan', async () => {
  const { subscribe, unsubscribe, tell } = deafWatcher();
  const { root, at, watching } = sourceOn({}, { rescanSecs: 1 });
  await watching();
  const trees = Array.from({ length: MAX_SUBSCRIPTIONS + 5 }, (_, i) => at(`t${i}`));
  for (const tree of trees) mkdirSync(`${tree}/below`, { recursive: true });
  tell(
    null,
    trees.map((path) => ({ type: 'create', path })),
  );
  await expect.poll(() => subscribe.mock.calls.filter(([path]) => path === root)).toHaveLength(2);
  expect(unsubscribe).toHaveBeenCalledTimes(MAX_SUBSCRIPTIONS);
});

test('a costly scan is put off while new files would only wait, and no longer', async () => {
  deafWatcher().subscribe.mockRejectedValue(new Error('No space left on device'));
  costlyWalks();
  const { source, intake, at, offered } = sourceOn({}, { rescanSecs: 0.02 });
  const asked = vi.spyOn(intake, 'backedUp', 'get').mockReturnValue(true);
  source.watch();
  await expect.poll(() => asked.mock.calls.length).toBeGreaterThan(3);
  expect(intake.reports).toHaveLength(1);
  writeFileSync(at('a'), '');
  asked.mockReturnValue(false);
  await expect.poll(offered).toEqual(['a']);
});

test('between costly scans of a tree too large to watch, only directories with new names are looked at', async () => {
  const large = costlyWalks();
  // Only changes dated an hour ahead count as recent.
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 60_000 });
  onTestFinished(() => void vi.useRealTimers());
  const touch = (path: string) => utimesSync(at(path), Date.now() / 1000 + 3600, Date.now() / 1000 + 3600);
  const { source, root, intake, at, offered } = sourceOn({ 'calm/a': '', 'busy/a': '' }, { rescanSecs: 0.02 });
  source.watch();
  await expect.poll(() => intake.reports).toHaveLength(1);

  writeTree(root, { 'calm/b': '', 'busy/b': '' });
  touch('busy');
  await expect.poll(offered).toEqual(['busy/a', 'busy/b', 'calm/a']);
  expect(intake.reports).toHaveLength(1);
  large.mockRestore();
  await expect.poll(offered).toContain('calm/b');
});

test('a tree too large to watch is left to scans until it shrinks', async () => {
  const { unsubscribe } = deafWatcher();
  const listener = { heard() {}, missed() {} };
  const watcher = new Watcher(scratch(), { recursive: true, excludedDirs: [] }, listener, new AbortController().signal);
  const cover = (entries: number) => watcher.cover('', Object.assign(new Survey(), { entries, directories: 1 }));
  expect([await cover(MAX_WATCHED_ENTRIES + 1), watcher.healthy]).toEqual([false, false]);
  expect([await cover(10), watcher.healthy]).toEqual([true, true]);
  expect([await cover(MAX_WATCHED_ENTRIES + 1), watcher.healthy]).toEqual([false, false]);
  expect(unsubscribe).toHaveBeenCalledOnce();
});
