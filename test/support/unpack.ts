/** Reads what landed with stock tools, and with nothing of the product. */
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { listTree } from './scratch.ts';

export type Unpacked = [name: string, bytes: Buffer];

/** What is not compressed comes back as it is. */
export function gunzip([name, input]: Unpacked): Unpacked {
  if (!name.endsWith('.gz')) return [name, input];
  return [name.slice(0, -3), execFileSync('gzip', ['-d'], { input, maxBuffer: 2 ** 28, stdio: 'pipe' })];
}

export function untar(input: Buffer): Unpacked[] {
  const folder = mkdtempSync(join(tmpdir(), 'fr-untar-'));
  try {
    execFileSync('tar', ['-xf', '-', '--ignore-zeros', '-C', folder], { input, stdio: 'pipe' });
    return listTree(folder).map((path) => [path, readFileSync(join(folder, path))]);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
