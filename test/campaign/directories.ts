import { type FSWatcher, lstatSync, readdirSync, readFileSync, watch } from 'node:fs';
import { basename, join } from 'node:path';
import { type Oracle, Place } from './oracle.ts';

export const isHidden = (path: string) => basename(path).startsWith('.');

/** Undefined if the call fails with that code, as it may when the product was quicker. */
export function unless<Result>(code: string, call: () => Result) {
  try {
    return call();
  } catch (error) {
    if (error.code !== code) throw error;
  }
}

/** Tells of each file in a tree, as the kernel reports it. `written` means that its content was touched. */
export function watchTree(root: string, notice: (path: string, written: boolean) => void) {
  const watchers = new Map<string, FSWatcher>();
  function look(path: string, written = false) {
    const stats = lstatSync(join(root, path), { throwIfNoEntry: false });
    if (!stats?.isDirectory()) return notice(path, written);
    if (watchers.has(path)) return;
    const watcher = watch(join(root, path), (kind, name) => look(join(path, name!), kind === 'change'));
    watchers.set(path, watcher);
    for (const name of readdirSync(join(root, path))) look(join(path, name));
  }
  look('');
  return () => watchers.forEach((watcher) => watcher.close());
}

const IN_OPEN = 0x20;

/** Whether a process has asked inotify to tell it of each file that is opened in these directories. */
export function watchesOpens(pid: number, directories: string[]) {
  const read = (name: string) => unless('ENOENT', () => readFileSync(`/proc/${pid}/fdinfo/${name}`, 'utf8'));
  const descriptors = unless('ENOENT', () => readdirSync(`/proc/${pid}/fdinfo`)) ?? [];
  const watches = descriptors
    .map(read)
    .join('\n')
    .matchAll(/^inotify .*? ino:(\w+) .*? mask:(\w+)/gm);
  const inodes = [...watches].filter(([, , mask]) => parseInt(mask, 16) & IN_OPEN).map(([, ino]) => parseInt(ino, 16));
  return directories.every((directory) => inodes.includes(lstatSync(directory).ino));
}

/** A place on disk. A file is judged when it appears, and any write to a final name is a violation. */
export class Directory extends Place {
  constructor(
    title: string,
    oracle: Oracle,
    readonly root: string,
  ) {
    super(title, oracle);
  }

  /** Whether an event about this file has yet to be heard. */
  isNews(path: string) {
    return this.sizes.get(path) !== lstatSync(join(this.root, path)).size;
  }

  notice(path: string, written = false) {
    if (isHidden(path)) return;
    if (written) this.violate('Partial', path, 'was written under its final name');
    const bytes = unless('ENOENT', () => readFileSync(join(this.root, path)));
    if (bytes) this.published(path, bytes);
    else if (this.sizes.has(path)) this.violate('Lost', path, 'was removed');
  }
}
