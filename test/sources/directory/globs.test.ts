import fc from 'fast-check';
import { expect, test } from 'vitest';
import { anyGlob } from '../../../src/sources/directory/globs.ts';

test.each([
  ['*.csv', 'a/b.csv', true],
  ['*.csv', '.hidden/.b.csv', true],
  ['*.csv', 'a.CSV', false],
  ['*.csv', 'a.csv.gz', false],
  ['*.csv', 'line\nbreak.csv', true],
  ['a?b', 'a/b', true],
  ['**/*.csv', 'b.csv', true],
  ['a/**/b', 'a/b', true],
  ['a/**/b', 'a/x/y/b', true],
  ['a/**/b', 'a/xb', false],
  ['a/**', 'a/x/y', true],
  ['{**/a,b}', 'a', true],
  ['[a-c][!a-c]', 'bz', true],
  ['[ab]', '[ab]', false],
  ['*.{csv,js{on,}}', 'a.js', true],
  ['report (1)+.txt', 'report (1)+.txt', true],
  ['{a}', '{a}', true],
  ['{a}', 'a', false],
  ['a,b}[', 'a,b}[', true],
  ['[]a]', ']', true],
  ['!a', 'b', false],
  ['\\*\\d', '*d', true],
  ['données/📈*', 'données/📈1', true],
])('%j against %j gives %s', (glob, path, matches) => {
  expect(anyGlob([glob])(path)).toBe(matches);
});

test.each(['*.{csv,json', '[z-a]*', '[[:alpha:]]'])('the malformed glob %j is refused by name', (glob) => {
  expect(() => anyGlob(['*.txt', glob])).toThrow(glob);
});

test.each([
  ['stars', '*a'.repeat(40)],
  ['alternatives', '{a,a,}'.repeat(100)],
  ['directories', '{**/,*}a'.repeat(40)],
])('a glob of many %s, which backtracking would never finish, is answered', (_, glob) => {
  const matches = anyGlob([`${glob}.csv`]);
  expect([matches('a'.repeat(200)), matches(`${'a'.repeat(100)}.csv`)]).toEqual([false, true]);
});

test('a glob with more states than are kept still matches rightly', () => {
  const matches = anyGlob([`*a${'?'.repeat(16)}`]);
  const paths = fc.string({ unit: fc.constantFrom('a', 'b'), minLength: 40, maxLength: 60 });
  fc.assert(
    fc.property(paths, (path) => matches(path) === (path.at(-17) === 'a')),
    { seed: 1, numRuns: 500 },
  );
});

test('a glob matches exactly what a plain reading of it would', () => {
  const characters = [...'ab./ (|)+!@$^"-\né'];
  const exactly = (text: string) => [...text].map((c) => `\\u{${c.codePointAt(0)!.toString(16)}}`).join('');
  const text = fc.string({ unit: fc.constantFrom(...characters), maxLength: 2 });
  const piece = (glob: string, model: string, sample: fc.Arbitrary<string>) => sample.map((s) => ({ glob, model, s }));
  const pieces = fc.oneof(
    fc.constantFrom(...characters).chain((c) => piece(c, exactly(c), fc.constant(c))),
    fc.constantFrom(...'*?[]{},\\a').chain((c) => piece(`\\${c}`, exactly(c), fc.constant(c))),
    piece('*', '.*', text),
    piece('?', '.', text),
    piece('/**/', '/(?:.*/)?', fc.constantFrom('/', '/a/', '/a', '/.a/b/')),
    piece('[ab]', '[ab]', text),
    piece('[!a]', '[^a]', text),
    piece('{a,b.*,}', '(?:a|b\\..*|)', text),
  );
  // Two stars side by side between slashes are the piece above, not two pieces.
  const globs = fc
    .array(pieces, { minLength: 1, maxLength: 6 })
    .filter((all) => !all.some(({ glob }, i) => glob === '*' && all[i + 1]?.glob === '*'));
  fc.assert(
    fc.property(globs, (all) => {
      const [glob, model, path] = (['glob', 'model', 's'] as const).map((key) => all.map((p) => p[key]).join(''));
      expect(anyGlob([glob!])(path!)).toBe(new RegExp(`^${model}$`, 'su').test(path!));
    }),
    { seed: 1, numRuns: 3000 },
  );
});
