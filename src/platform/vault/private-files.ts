import { lchown, mkdir, open, rename, rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { ignoreMissing } from '../../common/errors.ts';

export interface Owner {
  readonly uid: number;
  readonly gid: number;
}

/**
 * When run as root, the user who should own new files: the first other user who owns one of the paths, or its nearest
 * existing parent.
 */
export async function ownerOf(paths: readonly string[]): Promise<Owner | undefined> {
  if (process.geteuid?.() !== 0) return undefined;
  return (await Promise.all(paths.map(nearestExisting))).find(({ uid }) => uid !== 0);
}

async function nearestExisting(path: string): Promise<Owner> {
  return (await stat(path).catch(ignoreMissing)) ?? nearestExisting(dirname(path));
}

export async function makePrivateDirectory(directory: string, owner: Owner | undefined): Promise<void> {
  const topmost = await mkdir(directory, { recursive: true, mode: 0o700 });
  for (let made = directory; topmost !== undefined && made.length >= topmost.length; made = dirname(made)) {
    if (owner) await lchown(made, owner.uid, owner.gid);
    await flush(dirname(made));
  }
}

/** Replaces the file atomically and durably. The caller must exclude other writers. */
export async function writePrivateFile(
  path: string,
  content: string | Buffer,
  owner: Owner | undefined,
): Promise<void> {
  await makePrivateDirectory(dirname(path), owner);
  const temporary = `${path}.tmp`;
  await rm(temporary, { force: true });
  const file = await open(temporary, 'wx', 0o600);
  try {
    if (owner) await file.chown(owner.uid, owner.gid);
    await file.writeFile(content);
    await file.sync();
  } finally {
    await file.close();
  }
  await rename(temporary, path);
  await flush(dirname(path));
}

async function flush(directory: string): Promise<void> {
  const handle = await open(directory, 'r');
  await handle.sync().finally(() => handle.close());
}
