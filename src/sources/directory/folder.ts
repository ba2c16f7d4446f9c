import { type Dirent, lstatSync, opendirSync, type Stats } from 'node:fs';
import { lstat, opendir, realpath, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { isMissing } from '../../common/errors.ts';
import { decodeName, osPath } from '../../fs/byte-names.ts';
import { isLocalType } from '../../fs/local.ts';

/** How many files are looked at between two turns of the event loop. */
export const BATCH = 256;
/** FAT's. */
const COARSEST_TIME_MS = 2000;

/** A path's own status; nothing if it is gone; or why it cannot be had. */
export type Look = Stats | undefined | Error;

/** A directory under the root that was reached through no link. Paths are relative to the root. */
export class Folder {
  private constructor(
    private readonly root: string,
    private readonly absolute: string | Buffer,
    readonly local: boolean,
  ) {}

  /** Fails like a missing directory if a link has taken the place of any part of the path. */
  static async open(root: string, path: string): Promise<Folder> {
    const absolute = join(root, path);
    if (decodeName(await realpath(osPath(absolute), 'buffer')) !== absolute) {
      throw Object.assign(new Error(`${absolute} now leads through a symbolic link`), { code: 'ENOTDIR' });
    }
    return new Folder(root, osPath(absolute), isLocalType((await statfs(osPath(absolute))).type));
  }

  /** As far as its own times tell. They miss a write to a file that is there already. */
  changeSince(epochMs: number): 'none' | 'names' | 'all' {
    if (!this.local) return 'all';
    const { ctimeMs, mtimeMs } = lstatSync(this.absolute);
    if (Math.max(ctimeMs, mtimeMs) < epochMs - COARSEST_TIME_MS) return 'none';
    // A move sets the change time alone, and leaves the times of the directories below as they were.
    return ctimeMs > mtimeMs ? 'all' : 'names';
  }

  /** Names come as bytes, because decoding would turn one that is not UTF-8 into the name of another file. */
  async *entries(): AsyncGenerator<Dirent<Buffer>[]> {
    const options = { encoding: 'buffer' as BufferEncoding, bufferSize: BATCH };
    const directory = this.local ? opendirSync(this.absolute, options) : await opendir(this.absolute, options);
    try {
      let batch: Dirent<Buffer>[] = [];
      for (let entry; (entry = this.local ? directory.readSync() : await directory.read());) {
        if (batch.push(entry as unknown as Dirent<Buffer>) < BATCH) continue;
        yield batch;
        batch = [];
        await yieldToLoop();
      }
      yield batch;
    } finally {
      if (this.local) directory.closeSync();
      else await directory.close();
    }
  }

  /** Blocking calls cost a fraction of promises. Elsewhere calls go one by one, so a hung mount holds one thread. */
  async look(paths: readonly string[]): Promise<Look[]> {
    const looks: Look[] = [];
    for (const path of paths) {
      const absolute = osPath(`${this.root}/${path}`);
      try {
        looks.push(this.local ? lstatSync(absolute, { throwIfNoEntry: false }) : await lstat(absolute));
      } catch (error) {
        looks.push(isMissing(error) ? undefined : (error as Error));
      }
    }
    return looks;
  }
}

export function isFile(look: Look): look is Stats {
  return look !== undefined && !(look instanceof Error) && look.isFile();
}
