import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import * as removals from '../../src/engine/completion/remove.ts';
import * as runners from '../../src/engine/completion/runner.ts';
import { Fault } from '../../src/engine/destination.ts';
import * as disk from '../../src/fs/calls.ts';
import * as declared from '../../src/fs/declared-mounts.ts';
import { gate, rig, tapWire } from '../support/rig.ts';
import { listTree, readTree, writeTree } from '../support/scratch.ts';

const { removeIfUnchanged } = removals;
const { CompletionRunner } = runners;
const { rename } = disk;

afterEach(() => vi.restoreAllMocks());

/** Runs `action` once, when a file is about to be renamed aside or just has been. */
function whenRemoving(moment: 'before' | 'aside', action: (path: string) => unknown) {
  const spy =
    moment === 'before'
      ? vi.spyOn(removals, 'removeIfUnchanged').mockImplementation((dependencies, batch, dispose) => {
          act(join(dependencies.source.root, batch[0]!.record.path));
          return removeIfUnchanged(dependencies, batch, dispose);
        })
      : vi.spyOn(disk, 'rename').mockImplementation(async (from, to) => {
          await rename(from, to);
          if (to.endsWith('.fr-aside')) act(to);
        });
  function act(path: string) {
    spy.mockRestore();
    action(path);
  }
}

/** The next instance to start takes up no completion until the returned function is called. */
function delayCompletion() {
  let resume!: () => void;
  vi.spyOn(runners, 'CompletionRunner').mockImplementationOnce(function (dependencies) {
    const runner = new CompletionRunner(dependencies);
    const refresh = vi.spyOn(runner, 'refresh').mockReturnValue();
    resume = () => {
      refresh.mockRestore();
      runner.refresh();
    };
    return runner;
  });
  return () => resume();
}

function otherFileSystem() {
  const directory = fs.mkdtempSync('/dev/shm/fr-');
  onTestFinished(() => fs.rmSync(directory, { recursive: true }));
  return directory;
}

describe('a source is removed', () => {
  it('only when its confirmation is on disk', async () => {
    const component = rig();
    const flush = gate();
    const { store } = (await component.start()).component();
    const { queue } = component.running();
    const apply = queue.apply.bind(queue);
    vi.spyOn(queue, 'apply').mockImplementation((record, event) => {
      // Each commit waits for the one before it.
      const delivered = event.type === 'leg' && event.event.type === 'delivered';
      if (delivered) Object.assign(store, { lastCommit: flush.opened, nextCommit: undefined });
      return apply(record, event);
    });
    let confirmedOnDisk: boolean | undefined;
    whenRemoving('before', () => (confirmedOnDisk = store.settled));
    component.drop({ a: 'a' });
    await expect.poll(() => component.eventsOf('replication-completed')).toHaveLength(1);
    expect(listTree(component.inbox)).toEqual(['a']);
    flush.open();
    await component.drained();
    expect(confirmedOnDisk).toBe(true);
  });

  it('with its marker', async () => {
    const component = rig({ ingress: { readiness: { strategy: 'marker' } } });
    component.drop({ a: 'a', 'a.done': '' });
    await (await component.start()).drained();
    expect(readTree(component.outbox)).toEqual({ a: 'a' });
    expect(component.events.map(({ type }) => type).filter((type) => /^(file|repl)/.test(type))).toEqual([
      'file-ready',
      'replication-started',
      'replication-progress',
      'replication-completed',
      'file-deleted',
    ]);
  });

  it('not while a process holds it open for writing', async () => {
    const component = rig();
    const descriptor = fs.openSync(join(component.inbox, 'a'), 'a');
    fs.writeSync(descriptor, 'one');
    await component.start();
    await expect.poll(() => component.running().queue.get('a')?.cleanup).toBeDefined();
    fs.writeSync(descriptor, 'two');
    fs.closeSync(descriptor);
    await component.drained();
    expect(readTree(component.outbox)).toEqual({ a: 'onetwo' });
  });
});

describe('nothing is lost when a file', () => {
  it.each(['before', 'aside'] as const)('is appended to at the last moment (%s)', async (moment) => {
    const component = rig();
    whenRemoving(moment, (path) => fs.appendFileSync(path, 'two'));
    component.drop({ a: 'one' });
    await (await component.start()).drained();
    expect(readTree(component.outbox)).toEqual({ a: 'onetwo' });
  });

  it('is rewritten with the same size and mtime', async () => {
    const component = rig();
    whenRemoving('before', (path) => {
      fs.writeFileSync(path, 'two');
      fs.utimesSync(path, 1000, 1000);
    });
    component.drop({ a: 'one' });
    fs.utimesSync(join(component.inbox, 'a'), 1000, 1000);
    await (await component.start()).drained();
    expect(Object.values(readTree(component.outbox))).toEqual(['one', 'two']);
  });

  it('has its name reused while it is set aside, and is appended to as well', async () => {
    const component = rig();
    whenRemoving('aside', (path) => {
      fs.appendFileSync(path, '+');
      component.drop({ a: 'two' });
    });
    component.drop({ a: 'one' });
    await (await component.start()).drained();
    expect(Object.values(readTree(component.outbox)).sort()).toEqual(['one', 'one+', 'two']);
  });

  it.each(['keepBoth', 'overwrite'])('is its own destination through a link, under %s', async (onExisting) => {
    const component = rig((root) => ({ egress: [{ type: 'local', path: join(root, 'out'), onExisting }] }));
    component.drop({ 'd/a': 'only copy' });
    fs.mkdirSync(component.outbox);
    fs.symlinkSync(join(component.inbox, 'd'), join(component.outbox, 'd'));
    await component.start();
    await expect.poll(() => component.status().failed.items[0]?.lastError).toMatch('is the source file itself');
    expect(readTree(component.inbox)).toEqual({ 'd/a': 'only copy' });
  });

  it('was set aside by a run whose store is gone', async () => {
    const component = rig();
    writeTree(component.inbox, { 'd/.a.csv.1k2j3.fr-aside': 'data' });
    await (await component.start()).drained();
    expect(readTree(component.outbox)).toEqual({ 'd/a.csv': 'data' });
  });

  /** Leaves the ingress and the store as a power cut would, with `a` set aside. */
  async function cutPowerInRemoval(component: ReturnType<typeof rig>, files: Record<string, string>) {
    const snapshot = join(component.root, 'snapshot');
    let aside = '';
    whenRemoving('aside', (path) => {
      aside = path;
      fs.linkSync(path, `${snapshot}.file`);
      fs.cpSync(join(component.root, 'state/store'), snapshot, { recursive: true });
    });
    component.drop(files);
    await (await component.start()).drained();
    await component.stop();
    fs.cpSync(snapshot, join(component.root, 'state/store'), { recursive: true });
    fs.renameSync(`${snapshot}.file`, aside);
  }

  it('was set aside when the power went, and it is not sent twice', async () => {
    const component = rig();
    await cutPowerInRemoval(component, { a: 'one' });
    await (await component.start()).drained();
    expect(component.eventsOf('replication-started')).toHaveLength(1);
    expect(component.status().replicated).toEqual({ count: 1, bytes: 3 });
  });

  it('was set aside when the power went, and a scan finds its successor before it is removed', async () => {
    const component = rig({ ingress: { readiness: { strategy: 'marker' } } });
    await cutPowerInRemoval(component, { a: 'one', 'a.done': '' });
    component.drop({ a: 'two', 'a.done': '' });
    const resume = delayCompletion();
    await (await component.start()).running().scan();
    resume();
    await component.drained();
    expect(Object.values(readTree(component.outbox)).sort()).toEqual(['one', 'two']);
  });
});

it('a file whose path is too long to set aside does not hold back its next version', async () => {
  const component = rig();
  const room = 4090 - `${component.inbox}/`.length;
  const path = `${'d'.repeat(99)}/`.repeat(Math.floor(room / 100) - 1).padEnd(room, 'f');
  writeTree(component.inbox, { [path]: 'one' });
  await component.start();
  const records = component.running().queue;
  await expect.poll(() => records.get(path)).toBeDefined();
  expect(component.running().completion.deferIfBusy(path, { ...records.get(path)!, state: 'confirmed' })).toBe(false);
});

describe('archive', () => {
  it('loses the partial copy that a crash left of a file that gets its name back', async () => {
    const archiveDir = otherFileSystem();
    const component = rig({ completion: { onSuccess: 'archive', archiveDir } });
    writeTree(component.inbox, { 'd/.a.csv.1k2j3.fr-aside': 'data' });
    writeTree(archiveDir, { 'd/..a.csv.1k2j3.fr-aside.part': 'da' });
    await (await component.start()).drained();
    expect(readTree(archiveDir)).toEqual({ 'd/a.csv': 'data' });
  });

  it.each([
    ['the same', (root: string) => join(root, 'archive')],
    ['another', otherFileSystem],
  ])('keeps the subtree and numbers a taken name, on %s file system', async (_, place) => {
    const component = rig((root) => ({ completion: { onSuccess: 'archive', archiveDir: place(root) } }));
    const archive = component.instance.completion.archiveDir as string;
    writeTree(archive, { 'd/a.csv': 'older' });
    component.drop({ 'd/a.csv': 'newer' });
    await (await component.start()).drained();
    expect(readTree(archive)).toEqual({ 'd/a.csv': 'older', 'd/a.1.csv': 'newer' });
    expect(component.eventsOf('file-archived')[0]!.context.archivePath).toBe(join(archive, 'd/a.1.csv'));
  });

  it('that is unmounted while a file is copied there gets nothing, and the source stays', async () => {
    const archiveDir = otherFileSystem();
    const component = rig({ completion: { onSuccess: 'archive', archiveDir }, retry: { maxAttempts: 1 } });
    vi.spyOn(declared, 'requireDeclaredMounts').mockImplementation(async (directory) => {
      if (directory === archiveDir && listTree(archiveDir).length > 0) throw new Fault('outage', 'It is not mounted');
    });
    component.drop({ a: 'a' });
    await component.start();
    await expect.poll(() => component.eventsOf('file-cleanup-failed')).toHaveLength(1);
    await component.stop();
    expect([listTree(archiveDir), listTree(component.inbox)]).toEqual([[], ['a']]);
  });

  it.each([
    { role: 'ingress', readOnly: 'data-in' },
    { role: 'archive', readOnly: 'data' },
  ])('`data` beside the ingress `data-in`: a refusal by the $role is put down to it', async ({ role, readOnly }) => {
    const component = rig((root) => ({
      ingress: { path: join(root, 'data-in') },
      completion: { onSuccess: 'archive', archiveDir: join(root, 'data') },
    }));
    const path = join(component.root, readOnly);
    vi.spyOn(disk, 'rename').mockImplementation(async (from, to) => {
      if (!to.startsWith(`${path}/`)) return rename(from, to);
      throw Object.assign(new Error(`EROFS: read-only file system, rename '${from}' -> '${to}'`), { code: 'EROFS' });
    });
    component.drop({ a: 'a' }, join(component.root, 'data-in'));
    await component.start();
    await expect.poll(() => component.eventsOf('permission-denied')).toMatchObject([{ context: { role, path } }]);
  });

  it('inside the ingress is not sent again, even when named through a link', async () => {
    const component = rig((root) => ({ completion: { onSuccess: 'archive', archiveDir: join(root, 'link/done') } }));
    fs.symlinkSync(component.inbox, join(component.root, 'link'));
    component.drop({ a: 'a' });
    await (await component.start()).replicated(1);
    await component.running().source.scan();
    expect(component.eventsOf('file-ready')).toHaveLength(1);
    expect(listTree(component.inbox)).toEqual(['done/a']);
  });

  it('that fails ends as cleanup_failed with the source in place, until a trigger finds the cause gone', async () => {
    const component = rig((root) => ({
      completion: { onSuccess: 'archive', archiveDir: join(root, 'archive'), onCollision: 'fail' },
      retry: { maxAttempts: 2, maxDelayMs: 600_000 },
    }));
    writeTree(join(component.root, 'archive'), { a: 'older' });
    component.drop({ a: 'newer' });
    await component.start();
    await expect
      .poll(() => component.status().failed.items)
      .toMatchObject([
        { path: 'a', state: 'cleanup_failed', cleanupAttempts: 2, lastError: expect.stringContaining('onCollision') },
      ]);
    expect(component.eventsOf('file-cleanup-failed')).toMatchObject([{ context: { action: 'archive', attempts: 2 } }]);
    expect([readTree(component.inbox), component.status().replicated.count]).toEqual([{ a: 'newer' }, 0]);

    fs.rmSync(join(component.root, 'archive/a'));
    component.running().trigger({ ignoreWindow: false });
    await component.drained();
    expect(component.eventsOf('replication-started')).toHaveLength(1);
  });
});

describe('keep', () => {
  it('sends nothing again after a restart, or when only the inode number changed', async () => {
    const component = rig({ completion: { onSuccess: 'keep' } });
    const path = join(component.inbox, 'a');
    component.drop({ a: 'a' });
    fs.utimesSync(path, 1000, 1000);
    await (await component.start()).replicated(1);
    await component.stop();
    component.drop({ a: 'a' });
    fs.utimesSync(path, 1000, 1000);
    fs.rmSync(join(component.outbox, 'a'));
    await component.start();
    await expect
      .poll(() => component.running().queue.get('a'))
      .toMatchObject({ state: 'kept', version: { ino: fs.statSync(path).ino } });
    expect([listTree(component.outbox), component.status().replicated.count]).toEqual([[], 1]);
  });

  it('forgets a file that has been taken away', async () => {
    const component = rig({ completion: { onSuccess: 'keep' } });
    component.drop({ a: 'a' });
    await (await component.start()).replicated(1);
    fs.rmSync(join(component.inbox, 'a'));
    await component.running().source.scan();
    await expect.poll(() => component.running().queue.get('a')).toBeUndefined();
  });

  it('changed to delete removes a source only if its copy is still there', async () => {
    const component = rig({ completion: { onSuccess: 'keep' } });
    component.drop({ a: 'a', b: 'b' });
    await (await component.start()).replicated(2);
    fs.rmSync(join(component.outbox, 'b'));
    component.instance.completion.onSuccess = 'delete';
    await component.restart();
    await component.drained();
    expect(readTree(component.outbox)).toEqual({ a: 'a', b: 'b' });
    expect(component.eventsOf('replication-started')).toHaveLength(3);
  });
});

describe('quarantine', () => {
  it('gives no name to both a note and another file or note that moves at the same time', async () => {
    const component = rig((root) => ({ completion: { onExhausted: 'quarantine', failedDir: join(root, 'failed') } }));
    const names = ['a', 'a.error.json', `${'x'.repeat(254)}1`, `${'x'.repeat(254)}2`];
    tapWire().tap = () => Promise.reject(new Fault('permanent', 'no good'));
    const resume = delayCompletion();
    component.drop(Object.fromEntries(names.map((name) => [name, 'data'])));
    await component.start();
    await expect.poll(() => component.running().queue.totals.count('exhausted')).toBe(names.length);
    await component.component().store.commit();
    resume();
    await component.drained();
    const contents = Object.values(readTree(join(component.root, 'failed')));
    const notes = contents.filter((text) => text !== 'data').map((text) => JSON.parse(text).relpath);
    expect([notes.sort(), contents.length]).toEqual([names, 2 * names.length]);
  });

  it('moves a file beside a note of its own, and lists it until it is taken away', async () => {
    const component = rig((root) => ({
      completion: { onExhausted: 'quarantine', failedDir: join(root, 'failed') },
      retry: { maxAttempts: 2 },
    }));
    const failedDir = join(component.root, 'failed');
    writeTree(failedDir, { 'd/a.csv': 'older', 'd/a.csv.error.json': 'older note' });
    tapWire().tap = () => Promise.reject(new Fault('file', 'no good'));
    component.drop({ 'd/a.csv': 'newer' });
    await (await component.start()).drained();

    const { 'd/a.1.csv.error.json': note, ...rest } = readTree(failedDir);
    expect(rest).toEqual({ 'd/a.csv': 'older', 'd/a.csv.error.json': 'older note', 'd/a.1.csv': 'newer' });
    expect(JSON.parse(note!)).toEqual({
      instance: 'a',
      relpath: 'd/a.csv',
      lastError: 'local: no good',
      attempts: 2,
      firstSeen: expect.any(Number),
      lastTry: expect.any(Number),
      destination: 'local',
      bytesDone: 0,
    });
    expect(component.eventsOf('file-quarantined')[0]!.context.quarantinePath).toBe(join(failedDir, 'd/a.1.csv'));
    expect(component.status().failed).toMatchObject({ count: 1, items: [{ state: 'quarantined', attempts: 2 }] });

    fs.rmSync(join(failedDir, 'd/a.1.csv'));
    await component.running().source.scan();
    await expect.poll(() => component.status().failed).toEqual({ count: 0, items: [] });
  });
});
