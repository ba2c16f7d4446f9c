import { rmdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { codeOf, isMissing, messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { osPath } from '../../fs/byte-names.ts';
import { isWithin } from '../disk/volumes.ts';

/** Removes the directories that the going of one file has left empty, but never `root`. */
export function pruneEmptyParents(root: string, file: string): void {
  try {
    for (let parent = dirname(file); parent !== root && isWithin(root, parent); parent = dirname(parent)) {
      rmdirSync(osPath(parent));
    }
  } catch (error) {
    if (codeOf(error) !== 'ENOTEMPTY' && !isMissing(error)) log.debug(`Cannot prune: ${messageOf(error)}`);
  }
}
