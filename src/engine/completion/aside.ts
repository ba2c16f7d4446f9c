import { log } from '../../common/log.ts';
import { renameWatchedIfFree } from '../../fs/durable.ts';
import { findFreeName, fitName } from '../../fs/names.ts';
import { sortable } from '../../store/table.ts';
import type { FileRecord } from '../queue/record.ts';
import { ASIDE_SUFFIX } from '../source.ts';

/** Where a file is renamed to for its last check. No producer can open it there, and the name tells whose it is. */
export function asidePath({ path, id }: Pick<FileRecord, 'path' | 'id'>): string {
  const nameAt = path.lastIndexOf('/') + 1;
  return path.slice(0, nameAt) + fitName('.', path.slice(nameAt), `.${sortable(id)}${ASIDE_SUFFIX}`);
}

/** The path that a file set aside came from, unless its name had to be cut. */
export function originOf(aside: string): string {
  return aside.slice(0, -ASIDE_SUFFIX.length).replace(/(^|\/)\.([^/]+)\.[\da-v]+$/, '$1$2');
}

/** Gives a file its name back or, if a producer has used the name meanwhile, a numbered one. Returns that path. */
export async function putBack(root: string, aside: string, path: string): Promise<string> {
  const free = await findFreeName(
    path,
    async (name) => !(await renameWatchedIfFree(`${root}/${aside}`, `${root}/${name}`)),
  );
  if (free !== path) log.warn(`${root}/${path} changed as it was being removed, and is now ${free}`);
  return free;
}
