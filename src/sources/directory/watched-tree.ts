import { join } from 'node:path';
import { isDenied, isMissing, messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { decodeName } from '../../fs/byte-names.ts';
import { addWatch, IN, removeWatch, type InotifyEvent } from '../../fs/inotify.ts';
import { isLocal } from '../../fs/mounts.ts';
import { Folder } from './folder.ts';
import { childOf, parentOf, type Names } from './names.ts';

/** Beyond this many, the directory that was watched first makes way. */
const MAX_DIRECTORIES = 10_000;

export interface WatchedDirectory<File> {
  path: string;
  readonly watch: number;
  /** What the listener keeps about each file, by name. It follows the directory through renames. */
  readonly files: Map<string, File>;
}

export interface TreeListener<File> {
  heard(directory: WatchedDirectory<File>, event: InotifyEvent): void;
  /** Events were lost. */
  overflowed(): void;
}

/** Keeps an inotify watch on each local directory of an ingress, as directories come, move and go. */
export class WatchedTree<File> {
  private readonly byWatch = new Map<number, WatchedDirectory<File>>();
  private readonly byPath = new Map<string, WatchedDirectory<File>>();
  /** A directory that has left its name. Unless the next event gives it another, it has left the tree. */
  private moving: { readonly cookie: number; readonly path: string } | undefined;
  private closed = false;
  private warned = false;

  constructor(
    private readonly root: string,
    private readonly names: Names,
    private readonly listener: TreeListener<File>,
  ) {}

  get directories(): Iterable<WatchedDirectory<File>> {
    return this.byWatch.values();
  }

  at(path: string): WatchedDirectory<File> | undefined {
    return this.byPath.get(path);
  }

  /** Resolves once the tree is watched. Call it again now and then, since a mount can replace the root unseen. */
  async watchRoot(): Promise<void> {
    try {
      if ((await Folder.open(this.root, '')).local && this.add('')) await this.watchBelow('');
    } catch (error) {
      this.report('', error);
    }
  }

  close(): void {
    this.closed = true;
    for (const directory of this.byWatch.values()) this.remove(directory);
  }

  private readonly hear = (event: InotifyEvent): void => {
    const { mask, cookie, name } = event;
    const movedFrom = this.moving?.cookie === cookie ? this.moving.path : undefined;
    if (this.moving && movedFrom === undefined) this.move(this.moving.path, undefined);
    this.moving = undefined;
    if (mask & IN.Q_OVERFLOW) {
      this.listener.overflowed();
      return void this.watchBelow('');
    }
    const directory = this.byWatch.get(event.watch);
    if (!directory) return;
    if (mask & IN.IGNORED) return this.remove(directory);
    if (!(mask & IN.ISDIR)) return mask & IN.ATTRIB ? undefined : this.listener.heard(directory, event);
    // The watch on its parent reports the same event, with a name.
    if (name === '') return;

    const path = childOf(directory.path, name);
    if (mask & IN.MOVED_FROM) this.moving = { cookie, path };
    if (movedFrom !== undefined) this.move(movedFrom, path);
    // A directory that was made private can be watched only once its mode or owner has changed.
    if (mask & (IN.CREATE | IN.MOVED_TO | IN.ATTRIB) && this.isWorthWatching(path)) this.watchNew(path);
  };

  /** A temporary name is watched too, since files are written there and then renamed into place. */
  private isWorthWatching(path: string): boolean {
    return this.names.recursive && this.names.refuseDirectory(path) !== 'filtered';
  }

  /** At once, since a file that is closed before the watch begins must wait out `writerGrace`. */
  private watchNew(path: string): void {
    try {
      if (this.add(path)) void this.watchBelow(path);
    } catch (error) {
      this.report(path, error);
    }
  }

  private async watchBelow(path: string, deep = true): Promise<void> {
    if (!this.names.recursive) return;
    try {
      const folder = await Folder.open(this.root, path);
      if (!folder.local) return;
      this.add(path);
      if (!deep) return;
      for await (const entries of folder.entries()) {
        if (this.closed) return;
        for (const entry of entries.filter((found) => found.isDirectory())) {
          const child = childOf(path, decodeName(entry.name));
          // A hidden tree such as `.snapshots` can be vast, so only its top is watched.
          if (this.isWorthWatching(child)) await this.watchBelow(child, !this.names.refuseDirectory(child));
        }
      }
    } catch (error) {
      this.report(path, error);
    }
  }

  /** Tells whether the directory is newly watched. */
  private add(path: string): boolean {
    if (this.closed || !isLocal(join(this.root, path))) return false;
    const watch = addWatch(join(this.root, path), this.hear);
    if (this.byPath.get(path)?.watch === watch) return false;
    this.move(path, undefined);
    const directory = this.byWatch.get(watch) ?? { path, watch, files: new Map<string, File>() };
    this.place(directory, path);
    if (this.byWatch.size > MAX_DIRECTORIES) {
      const [, oldestBelowRoot] = this.byWatch.values();
      if (oldestBelowRoot) this.remove(oldestBelowRoot);
    }
    return true;
  }

  /** Follows a directory and all below it to a new path, or stops watching them. */
  private move(from: string, to: string | undefined): void {
    if (!this.byPath.has(from)) return;
    const moved = [...this.byWatch.values()].filter(({ path }) => isAtOrBelow(from, path));
    for (const directory of moved) {
      if (to === undefined) this.remove(directory);
      else this.place(directory, to + directory.path.slice(from.length));
    }
  }

  private place(directory: WatchedDirectory<File>, path: string): void {
    if (this.byPath.get(directory.path) === directory) this.byPath.delete(directory.path);
    directory.path = path;
    this.byPath.set(path, directory);
    this.byWatch.set(directory.watch, directory);
  }

  private remove(directory: WatchedDirectory<File>): void {
    if (this.byPath.get(directory.path) === directory) this.byPath.delete(directory.path);
    this.byWatch.delete(directory.watch);
    removeWatch(directory.watch, this.hear);
  }

  private report(path: string, error: unknown): void {
    // A scan reports a directory that is missing or closed to us.
    if (isMissing(error) || isDenied(error) || this.warned) return;
    this.warned = true;
    log.warn(`Cannot watch for writers in ${join(this.root, path)} (see fs.inotify limits): ${messageOf(error)}`);
  }
}

function isAtOrBelow(directory: string, path: string): boolean {
  return path === directory || (path !== '' && isAtOrBelow(directory, parentOf(path)));
}
