import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { lines } from '../../../src/engine/payload/lines.ts';
import { describeWith } from '../../support/debian-suite.ts';
import { duckDb } from '../../support/duckdb.ts';
import { scratch } from '../../support/scratch.ts';

type Content = string | Buffer;

const encode = (name: string, content: Content, sentBytes = 0) =>
  lines.encode({ name, mtimeMs: 0, mode: 0o644, bytes: Buffer.from(content), sentBytes });

/** One bundle for each kind. No file may go alone. */
function bundles(name: string, files: Content[], encoding: BufferEncoding = 'utf8') {
  const byKind = new Map<string, Buffer[]>();
  for (const file of files) {
    const { kind, preamble, chunks } = encode(name, file) ?? expect.unreachable(`${JSON.stringify(file)} goes alone`);
    byKind.set(kind, [...(byKind.get(kind) ?? [preamble]), ...chunks]);
  }
  return [...byKind.values()].map((chunks) => Buffer.concat([...chunks, lines.trailer]).toString(encoding));
}

test('text files are placed by folder and extension, and others go alone', () => {
  expect(lines.placeOf('a.csv')).toEqual({ folder: '', extension: '.csv' });
  expect(lines.placeOf('a/b.c/d.e.LOG')).toEqual({ folder: 'a/b.c/', extension: '.LOG' });
  expect(['a.jpg', 'a.csv.gz', 'a.xml', 'a.csv/b', 'csv'].filter((path) => lines.placeOf(path))).toEqual([]);
});

test.each<[string, string, string[], string[]]>([
  ['one header', 'a.csv', ['\ufeffa,b\r\n1,2', '\na,b\r3,4\r\r\n', 'a,b\n5,6\n'], ['a,b\n1,2\n3,4\n5,6\n']],
  ['each header apart', 'a.csv', ['a,b\n1,2', 'b,a\n3,4', 'a;b\n1,5;6'], ['a,b\n1,2\n', 'b,a\n3,4\n', 'a;b\n1,5;6\n']],
  ['quoted breaks', 'a.csv', ['"a\r\nb",c\r\n"x\r",1', '"a\r\nb",c\n"""\n",2'], ['"a\r\nb",c\n"x\r",1\n"""\n",2\n']],
  ['a header in another script', 'a.csv', ['время,1号\n1,2', 'время,1号\n3,4'], ['время,1号\n1,2\n3,4\n']],
  ['tabs', 'a.TSV', ['a\tb\nx,y,z\t1', 'a\tb\nx\t2'], ['a\tb\nx,y,z\t1\nx\t2\n']],
  ['an unnamed index column', 'a.csv', [',a\n0,1\n1,NaN', ',a\n0,2'], [',a\n0,1\n1,NaN\n0,2\n']],
  ['the empty values of one column', 'a.csv', ['a\n1\n\n2\n', 'a\n\n3'], ['a\n1\n\n2\n\n3\n']],
  ['equal first rows with no header', 'a.csv', ['x,1\ny,2', 'x,1\nz,3', 'x,1'], ['x,1\ny,2\nx,1\nz,3\nx,1\n']],
  ['a first row with a missing value', 'a.csv', ['1,NaN\n2,3', '1,NaN\n4,5'], ['1,NaN\n2,3\n1,NaN\n4,5\n']],
  ['each width apart, with no header', 'a.csv', ['1,2', '1,2,3', '1;2'], ['1,2\n', '1,2,3\n', '1;2\n']],
  ['log lines', 'a.log', ['\ufeffa "\r\n\r\nb', '', 'a\r\x1b[0mc\r'], ['a "\n\nb\na\n\x1b[0mc\n']],
  ['JSON lines', 'a.jsonl', ['\ufeff{"a":1}\r\n \r\n{"a":2}', '{"a":1.0}'], ['{"a":1}\n{"a":2}\n{"a":1.0}\n']],
  [
    'JSON objects',
    'a.json',
    ['{\r\n  "a": " à",\r\n\r\n  "b": 1e999\r\n}\r\n', '{}'],
    ['{"a": " à","b": 1e999}\n{}\n'],
  ],
])('joins %s', (_, name, files, expected) => {
  expect(bundles(name, files)).toEqual(expected);
});

test('text that is not UTF-8 keeps its bytes, in a bundle of its own', () => {
  const files = ['a,b\n1,°C', 'a,b\n2,F', 'a,b\n3,µ'].map((text) => Buffer.from(text, 'latin1'));
  expect(bundles('a.csv', files, 'latin1')).toEqual(['a,b\n1,°C\n3,µ\n', 'a,b\n2,F\n']);
});

test.each<[string, string, Content]>([
  ['UTF-16', 'a.txt', Buffer.from('\ufeff温度', 'utf16le')],
  ['UTF-16 with no mark', 'a.csv', Buffer.from('a,b\n1,2\n', 'utf16le')],
  ['binary content', 'a.log', 'a\n\0\0\0'],
  ['an unclosed quote', 'a.csv', 'a,b\n1,"x\n2,y\n'],
  ['quotes inside fields', 'a.csv', 'a,b\n1,5" pipe\n2,6" pipe\n'],
  ['quotes after a backslash', 'a.csv', 'a,b\n1,"x\\"y\\"z"\n'],
  ['a row that was cut short', 'a.csv', 'a,b,c\n1,2,3\n4,5'],
  ['a title above the header', 'a.csv', 'Press 7\na,b\n1,2\n'],
  ['units below the header', 'a.csv', 'a,b\ns,bar\n1,2\n'],
  ['words that may be a header or data', 'a.csv', 'door,open\ngate,shut\n'],
  ['one row of words', 'a.csv', 'door,open\n'],
  ['a first row that recurs in part', 'a.csv', 'door,jammed\ndoor,1\n'],
  ['a word above numbers beside a number', 'a.csv', '1,jammed\n2,3\n'],
  ['a first row with no reading', 'a.csv', 'door,N/A\ngate,3\n'],
  ['a JSON line that was cut short', 'a.jsonl', '{"a":1}\n{"a":'],
  ['a JSON array', 'a.json', '[\n{"a":1}\n]'],
])('a file with %s goes alone', (_, name, content) => {
  expect(encode(name, content)).toBeUndefined();
});

test.each([
  ['a.csv', '\ufeffa,b\r\n', ['1,"é\r\n2,x"', '3,y', '4,z']],
  ['a.jsonl', '\ufeff', ['{"a":"é"}', '{}', '{"b":1}']],
  ['a.log', '', ['é', 'one', 'two']],
])('%s leaves out just the rows that were sent whole', (name, head, rows) => {
  const upTo = (count: number) => Buffer.from(head + rows.slice(0, count).join('\r\n'));
  const file = upTo(rows.length);
  for (let sent = 0; sent <= file.length; sent++) {
    const { kind, preamble, chunks } = encode(name, file, sent)!;
    const unsent = rows.filter((_, index) => upTo(index + 1).length > sent);
    expect(Buffer.concat(chunks).toString()).toBe(unsent.map((row) => `${row}\n`).join(''));
    expect(encode(name, file)).toMatchObject({ kind, preamble });
  }
});

await describeWith('DuckDB', 'DuckDB', duckDb(), (query) => {
  const note = fc.string({ unit: fc.constantFrom(...'ab,;" \r\n温'), minLength: 1 });
  const saved = fc.record({
    notes: fc.array(note, { minLength: 1 }),
    mark: fc.constantFrom('', '\ufeff'),
    ending: fc.constantFrom('\n', '\r\n', '\r', '\r\r\n', '\n\n'),
    ended: fc.boolean(),
  });
  const samples = fc.sample(saved, { seed: 1, numRuns: 300 });
  // Every file starts with the same row.
  const rowsOf = (notes: string[]) => ['same', ...notes].map((note, id) => ({ id, note }));
  type Row = ReturnType<typeof rowsOf>[number];
  const csv = ({ id, note }: Row) => `${id},"${note.replaceAll('"', '""')}"`;

  test.each<[string, string[], (row: Row) => string]>([
    ['header.csv', ['id,note'], csv],
    ['broken-header.csv', ['id,"no\nte"'], csv],
    ['no-header.csv', [], csv],
    ['a.jsonl', [], (row) => JSON.stringify(row)],
  ])('reads each row of %s once', async (name, header, format) => {
    const files = samples.map(
      ({ notes, mark, ending, ended }) =>
        mark + [...header, ...rowsOf(notes).map(format)].join(ending) + (ended ? ending : ''),
    );
    const path = join(scratch(), name);
    const joined = bundles(name, files);
    expect(joined).toHaveLength(1);
    writeFileSync(path, joined[0]!);
    const { rows } = await query(`SELECT id::INTEGER AS id, note FROM '${path}' AS bundle(id, note)`);
    expect(rows).toEqual(samples.flatMap(({ notes }) => rowsOf(notes)));
  });
});
