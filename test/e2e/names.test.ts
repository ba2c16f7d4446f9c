import { mkdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { askSocket } from '../../src/control/socket.ts';
import type { InstanceStatus } from '../../src/engine/status.ts';
import { run, waitFor } from '../support/processes.ts';
import { runArguments, startProduct } from '../support/product.ts';
import { startS3 } from '../support/s3/server.ts';
import { listTree, readTree, scratch, writeTree } from '../support/scratch.ts';

const PATH_MAX = 4095;
const NAMES = [
  ...[
    'a b.csv',
    ' lead',
    'trail ',
    'dot.',
    'a+b',
    '100%',
    '%2F%20',
    'a#b',
    'a?b=c&d',
    "it's",
    '"quoted"',
    'a\\b',
    '-rf',
  ],
  ...['$(id)`id`;*[x]{y}', '<a>&amp;', '{yyyy}', '__proto__', 'line\nbreak', 'cr\rlf\r\n', 'tab\t', '\x01\x1b[31m\x7f'],
  ...['caf\u00e9', 'cafe\u0301', 'Case', 'case', '\ufeffbom', '\ufffd', '\u202eexe.txt', '日本語/😀', 'a b/c\nd/e+f'],
  // The longest names, which differ only where a cut would fall.
  ...['1', '2'].flatMap((last) => ['x'.repeat(254) + last, 'é'.repeat(127) + last, `a.${'y'.repeat(252)}${last}`]),
];
const FILES = Object.fromEntries(NAMES.map((name, index) => [name, `content ${index}`]));

/** A relative path of exactly this many bytes. */
function pathOf(length: number, letter: string) {
  const levels = Math.floor((length - 1) / 200);
  return `${'d'.repeat(199)}/`.repeat(levels) + letter.repeat(length - 200 * levels);
}

async function setUp(type: 'local' | 's3') {
  const root = scratch();
  // Node cannot remove what lies beyond PATH_MAX.
  onTestFinished(async () => void (await run('rm', ['-rf', root])));
  const at = (path: string) => join(root, path);
  const s3 = await startS3();
  onTestFinished(s3.close);
  mkdirSync(at('in'));
  mkdirSync(at('out'));
  const egress = type === 's3' ? { bucket: s3.bucket, endpointUrl: s3.url } : { path: at('out') };

  return {
    at,
    put: (files: typeof FILES) =>
      type === 's3'
        ? Object.entries(files).forEach(([key, content]) => s3.put(key, Buffer.from(content)))
        : writeTree(at('out'), files),
    clear: () => (s3.objects.clear(), rmSync(at('out'), { recursive: true })),
    arrived: () =>
      type === 's3'
        ? Object.fromEntries([...s3.objects].map(([key, { body }]) => [key, body.toString()]))
        : readTree(at('out')),
    async start(completion: object, onExisting = 'keepBoth') {
      const a = {
        ingress: { path: at('in'), recursive: true, rescanSecs: 1, readiness: { strategy: 'rename' } },
        egress: [{ type, ...egress, onExisting }],
        completion,
        retry: { baseDelayMs: 10, maxAttempts: 2 },
      };
      const product = startProduct(runArguments(root, { component: { instances: { a } } }));
      onTestFinished(async () => void (await product.stop()));
      await waitFor(product, 'it was ready', () => product.stdout().includes('is ready'));
      const ask = async (verb: string) => {
        const outcome = await askSocket(at('state'), verb, { instance: 'a' });
        if (!outcome.ok) throw new Error(outcome.error.message);
        return outcome.result as InstanceStatus;
      };
      const replicated = (count: number) =>
        expect.poll(() => ask('get-status')).toMatchObject({ replicated: { count }, failed: { items: [] } });
      return { product, ask, replicated };
    },
  };
}

describe.each(['local', 's3'] as const)('to %s', (type) => {
  it('odd names arrive and are archived exactly, and keep both versions when they are used again', async () => {
    const { at, start, arrived } = await setUp(type);
    writeTree(at('in'), FILES);
    const { replicated } = await start({ onSuccess: 'archive', archiveDir: at('archive') });
    await replicated(NAMES.length);
    expect([arrived(), readTree(at('archive')), listTree(at('in'))]).toEqual([FILES, FILES, []]);

    const again = Object.fromEntries(NAMES.map((name, index) => [name, `again ${index}`]));
    writeTree(at('staging'), again);
    await run('cp', ['-rl', `${at('staging')}/.`, at('in')]);
    await replicated(2 * NAMES.length);
    const contents = [...Object.values(FILES), ...Object.values(again)].sort();
    for (const files of [arrived(), readTree(at('archive'))]) {
      expect(files).toMatchObject(FILES);
      expect(Object.values(files).sort()).toEqual(contents);
    }
  });

  it('odd names are quarantined, each with a note, and after a requeue arrive exactly and are deleted', async () => {
    const { at, start, put, clear, arrived } = await setUp(type);
    writeTree(at('in'), FILES);
    put(Object.fromEntries(NAMES.map((name) => [name, 'taken'])));
    const completion = { onSuccess: 'delete', onExhausted: 'quarantine', failedDir: at('failed') };
    const { product, ask, replicated } = await start(completion, 'fail');
    const quarantined = async () =>
      (await ask('get-status')).failed.items.filter(({ state }) => state === 'quarantined').map(({ path }) => path);
    await waitFor(product, 'all were quarantined', async () => (await quarantined()).length === NAMES.length);
    expect((await quarantined()).sort()).toEqual(NAMES.toSorted());
    const notes = listTree(at('failed')).filter((path) => path.endsWith('.error.json'));
    const noted = notes.map((note) => JSON.parse(readFileSync(join(at('failed'), note), 'utf8')).relpath);
    expect(noted.sort()).toEqual(NAMES.toSorted());
    // No name forges a line of the log or speaks to a terminal.
    expect(
      product
        .output()
        .trimEnd()
        .split('\n')
        .filter((line) => !/^\d{4}-\P{Cc}*$/u.test(line)),
    ).toEqual([]);

    clear();
    await ask('requeue');
    await replicated(NAMES.length);
    expect([arrived(), listTree(at('in')), listTree(at('failed'))]).toEqual([FILES, [], []]);
  });

  it('what cannot be sent or removed stays, is named in the status, and holds up nothing', async () => {
    const { at, start, arrived } = await setUp(type);
    const { ask } = await start({ onSuccess: 'delete' });
    const room = PATH_MAX - at('in/').length;
    const [long, longest, beyond] = [pathOf(1025, 'k'), pathOf(room, 'm'), pathOf(room + 1, 'n')];
    writeTree(at('in'), { [long]: '', [longest]: '', plain: '' });
    await run('touch', [beyond], { cwd: at('in') });
    await run('mkfifo', [at('in/pipe')]);
    symlinkSync('loop', at('in/loop'));
    symlinkSync('.', at('in/here'));

    const named = async () => {
      const { lastScan, failed } = await ask('get-status');
      const given = failed.items.map(({ path, state }) => [path, state]);
      return Object.fromEntries([...given, ...(lastScan?.examples ?? []).map(({ path, reason }) => [path, reason])]);
    };
    await expect.poll(named).toEqual({
      pipe: 'special',
      loop: 'link',
      here: 'link',
      [beyond]: 'unreadable',
      [longest]: 'exhausted',
      ...(type === 's3' && { [long]: 'exhausted' }),
    });
    await expect.poll(() => Object.keys(arrived()).sort()).toEqual(type === 's3' ? ['plain'] : [long, 'plain']);
    expect(readFileSync(join(at('in'), longest), 'utf8')).toBe('');
  });
});

it('a source so near PATH_MAX that it cannot be set aside is sent, kept and named', async () => {
  const { at } = await setUp('local');
  const from = at('a'.repeat(100));
  const path = pathOf(PATH_MAX - from.length - 1, 'm');
  writeTree(from, { [path]: 'content' });
  const a = {
    ingress: { path: from, recursive: true, readiness: { strategy: 'rename' } },
    egress: [{ type: 'local', path: at('out') }],
    completion: { onSuccess: 'delete' },
    retry: { maxAttempts: 1 },
  };
  const product = startProduct([...runArguments(at(''), { component: { instances: { a } } }), '--once']);
  expect(await product.exited).toMatchObject({ code: 1 });
  expect(product.stderr()).toMatch(/Not replicated: .*mmm.*ENAMETOOLONG/);
  expect([readTree(from), readTree(at('out'))]).toEqual([{ [path]: 'content' }, { [path]: 'content' }]);
});
