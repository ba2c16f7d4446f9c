import { constants } from 'node:fs';
import { dirname } from 'node:path';
import { codeOf } from '../common/errors.ts';
import * as disk from '../fs/calls.ts';
import { modeOfCopy, type Content } from './destination.ts';
import { withFile, type OpenFile } from './payload/open-file.ts';

const WRITE_FLAGS = constants.O_WRONLY | constants.O_CREAT | constants.O_NOFOLLOW;
const SET_GROUP_ID = 0o2000;

/** Opens a copy for writing, and makes it if need be. From its first moment it is no wider than its source. */
export async function openCopy(path: string, { mode, gid }: Pick<Content, 'mode' | 'gid'>): Promise<number> {
  const groupMatters = modeOfCopy(mode, true) !== modeOfCopy(mode);
  const descriptor = await disk.open(
    path,
    WRITE_FLAGS,
    modeOfCopy(mode, groupMatters && (await groupOfNew(path)) === gid),
  );
  try {
    // A share may choose another group, and a part that is resumed has the mode of its time.
    const found = await disk.fstat(descriptor);
    const narrowed = found.mode & modeOfCopy(mode, found.gid === gid);
    if (narrowed !== (found.mode & 0o777)) await disk.fchmod(descriptor, narrowed).catch(ignoreModeless);
    return descriptor;
  } catch (error) {
    disk.close(descriptor);
    throw error;
  }
}

/** Opens a flushed copy for the length of `use`, whose reads then come from the device and not from the page cache. */
export async function withStoredCopy<Result>(path: string, use: (copy: OpenFile) => Promise<Result>): Promise<Result> {
  const descriptor = await disk.open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    await disk.dropCache(descriptor);
  } finally {
    disk.close(descriptor);
  }
  return withFile(path, use);
}

/** FAT and some shares take their permissions from the mount. */
export function ignoreModeless(error: unknown): void {
  if (!['EPERM', 'ENOTSUP', 'ENOSYS'].includes(codeOf(error) ?? '')) throw error;
}

async function groupOfNew(path: string): Promise<number | undefined> {
  const directory = await disk.stat(dirname(path));
  return directory.mode & SET_GROUP_ID ? directory.gid : process.getegid?.();
}
