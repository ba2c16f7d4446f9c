import { createCipheriv, createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { listTree, writeTree } from './scratch.ts';

const MiB = 2 ** 20;

export const LARGE_FILE = { path: 'large/100 MiB.bin', size: 100 * MiB };

const ODD_NAMES = [
  'with space.txt',
  ' leading and trailing space ',
  'plus+and=equals&ampersand.txt',
  'percent%20is%2Fliteral%.txt',
  'question?hash#semi;colon:.txt',
  `quotes'"and(brackets)[]{}!*~.txt`,
  '<tag>$HOME`back`|pipe^@,.txt',
  'back\\slash.txt',
  '-starts-with-a-dash',
  'two..dots',
  'Größe/温度 🌡.csv',
  'decomposed-e\u0301.txt',
  `${'long'.repeat(50)}.txt`,
  'a/b/c/d/e/f/g/h/deep.txt',
];

/** Bytes that are the same on every run and repeat nowhere, so a misplaced part shows. */
export function noise(size: number, seed = 0) {
  return createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(size));
}

/** SHA-256 by relative path, for comparing trees too large to print. */
export function digestTree(root: string) {
  const digest = (path: string) => createHash('sha256').update(readFileSync(path)).digest('hex');
  return Object.fromEntries(listTree(root).map((path) => [path, digest(join(root, path))]));
}

/** Writes a real package's files, an empty file, a large one and oddly named ones. Returns their digests. */
export function writeSampleTree(root: string) {
  const real = join(import.meta.dirname, '../../node_modules/yaml');
  writeTree(root, {
    ...Object.fromEntries(listTree(real).map((path) => [`yaml/${path}`, readFileSync(join(real, path))])),
    empty: '',
    [LARGE_FILE.path]: noise(LARGE_FILE.size),
    ...Object.fromEntries(ODD_NAMES.map((name) => [`odd/${name}`, `This is ${name}\n`])),
  });
  return digestTree(root);
}
