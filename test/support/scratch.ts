import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, relative } from 'node:path';
import { onTestFinished } from 'vitest';
import { giveToProducer, share } from './users.ts';

/** A new directory that is removed when the current test ends. */
export function scratch() {
  const directory = share(realpathSync(mkdtempSync(join(tmpdir(), 'fr-'))));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true, maxRetries: 3 }));
  return directory;
}

/** The files are the producer's, and nobody else may write to them. */
export function writeTree(root: string, files: Record<string, string | Buffer>) {
  mkdirSync(root, { recursive: true });
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content, { mode: 0o644 });
    giveToProducer(join(root, path));
  }
}

/** Relative paths of every regular file under `root`, hidden ones too, sorted. */
export function listTree(root: string) {
  return readdirSync(root, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(root, join(entry.parentPath, entry.name)))
    .sort();
}

export function readTree(root: string, encoding: BufferEncoding = 'utf8') {
  return Object.fromEntries(listTree(root).map((path) => [path, readFileSync(join(root, path), encoding)]));
}
