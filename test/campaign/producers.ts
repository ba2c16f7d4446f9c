import { constants, existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { listTree } from '../support/scratch.ts';
import { SEPARATE_USERS } from '../support/users.ts';
import type { Dice } from './dice.ts';
import { unless } from './directories.ts';
import { LABEL_BYTES, type Life, type Oracle } from './oracle.ts';
import type { ProducerFs } from './producer-process.ts';

export const STRATEGIES = ['stability', 'rename', 'marker', 'glob'] as const;
export const MARKER = '.done';
export const FOLDERS = ['', '', 'line 1', 'line 2/größe'];
const { O_APPEND, O_RDWR } = constants;
/** Only the producer may write to its files. */
const mode = 0o644;

/**
 * Programs that write into the ingress, each keeping to the readiness strategy. None acts on a name that it has only
 * looked at: it holds a descriptor or has moved the file, so the oracle knows exactly whose bytes it touched.
 */
export class Producers {
  private readonly paths: string[] = [];
  /** For each path that a producer has open, how it will finish. */
  private readonly paused = new Map<string, { life: Life; descriptor: number; finish: () => void }>();
  /** The strategy lets a file be written under its own name. */
  private readonly inPlace: boolean;
  /** The strategy has the producer say when it has finished. */
  private readonly givesWord: boolean;
  private serial = 0;
  private watched = false;

  constructor(
    private readonly fs: ProducerFs,
    private readonly ingress: string,
    private readonly staging: string,
    private readonly strategy: (typeof STRATEGIES)[number],
    private readonly oracle: Oracle,
    private readonly dice: Dice,
  ) {
    this.inPlace = strategy === 'stability' || strategy === 'marker';
    this.givesWord = strategy === 'rename' || strategy === 'marker';
    for (const folder of FOLDERS) this.fs.mkdirSync(join(ingress, folder), { recursive: true });
  }

  act() {
    const { dice, paths } = this;
    const roll = dice.between(1, 100);
    const recent = paths.at(-dice.between(1, Math.min(paths.length + 1, 150)));
    if (roll <= 60 || !recent) this.write(this.size());
    else if (roll <= 65) this.write(this.size(), true);
    else if (roll <= 67) this.moveTreeIn();
    else if (roll <= 77) this.resume(this.paused.keys().next().value);
    else this.meddle(recent);
  }

  write(size: number, pause = false) {
    this.create(this.newPath(this.dice.pick(FOLDERS)), size, pause);
  }

  /** Changes a file that the product may be sending or removing, or uses its name again if it has gone. */
  meddle(path: string) {
    if (this.paused.has(path)) return;
    // Another user who writes on after giving its word cannot always be seen.
    if (SEPARATE_USERS && this.givesWord) return this.replace(path);
    this.dice.pick([
      () => this.append(path, false),
      () => this.append(path, true),
      () => this.replace(path),
      () => (this.inPlace ? this.rewrite(path) : this.replace(path)),
    ])();
  }

  /** Has the producer that paused with this file open finish it. */
  resume(path = '') {
    const writer = this.paused.get(path);
    this.paused.delete(path);
    writer?.finish();
  }

  /** Says whether the product sees what is written from now on. */
  setWatched(watched: boolean) {
    this.watched = watched;
    if (!watched) for (const { life, descriptor } of this.paused.values()) this.excuse(life, descriptor);
  }

  resumeAll() {
    for (const path of this.paused.keys()) this.resume(path);
  }

  /** A file that changed in its removal, and whose name was used again, comes back numbered and without a marker. */
  markNumbered() {
    const numbered = listTree(this.ingress).filter((path) => /\.\d+\.\w{3}$/.test(path));
    for (const path of numbered) if (!existsSync(this.at(path) + MARKER)) this.mark(this.at(path));
  }

  /** A file that another user opened out of the product's sight may be sent unfinished, though never removed so. */
  private excuse(life: Life, descriptor: number) {
    if (!SEPARATE_USERS || this.givesWord) return;
    life.mayBeSentEarly = true;
    // The product remembers a close. Only a write can tell it that the file was opened again while it did not watch.
    if (life.finished.length > 0) this.fs.writeFileSync(descriptor, life.grow(1));
  }

  private create(path: string, size: number, pause: boolean) {
    const written = this.inPlace ? this.at(path) : `${this.at(path)}.${this.strategy === 'glob' ? 'open' : 'tmp'}`;
    this.unmark(path);
    const descriptor = unless('EEXIST', () => this.fs.openSync(written, 'wx', mode));
    if (descriptor === undefined) return;
    const life = this.oracle.begin(path);
    // A buffered writer may have flushed nothing by the time that it pauses.
    const flushed = this.dice.oneIn(3) ? 0 : size >> 1;
    this.fs.writeFileSync(descriptor, life.grow(flushed));
    this.finish(life, descriptor, size - flushed, pause, () => this.inPlace || this.moveIn(written, path));
  }

  private append(path: string, pause: boolean) {
    const opened = this.open(path);
    if (!opened) return this.create(path, this.size(), pause);
    this.finish(opened.life, opened.descriptor, this.dice.between(1, 200), pause);
  }

  /** Writes other content of the same length over a file. */
  private rewrite(path: string) {
    const opened = this.open(path);
    if (!opened) return this.create(path, this.size(), false);
    opened.life.destroyed = true;
    this.fs.ftruncateSync(opened.descriptor);
    this.finish(this.oracle.begin(path), opened.descriptor, opened.life.bytes.length, false);
  }

  private replace(path: string) {
    const staged = join(this.staging, 'new');
    this.writeWhole(staged, path);
    this.unmark(path);
    this.moveIn(staged, path);
    this.mark(this.at(path));
  }

  /** The files come with old times, and raise no events of their own. */
  private moveTreeIn() {
    const tree = `tree${this.serial++}`;
    for (let count = this.dice.between(1, 12); count > 0; count--) {
      const path = this.newPath(join(tree, this.dice.pick(FOLDERS)));
      const staged = join(this.staging, path);
      this.fs.mkdirSync(dirname(staged), { recursive: true });
      this.writeWhole(staged, path);
      this.fs.utimesSync(staged, 1e9, 1e9);
      this.mark(staged);
    }
    this.fs.renameSync(join(this.staging, tree), this.at(tree));
  }

  private open(path: string) {
    const descriptor = unless('ENOENT', () => this.fs.openSync(this.at(path), O_RDWR | O_APPEND));
    if (descriptor === undefined) return undefined;
    this.unmark(path);
    return { descriptor, life: this.oracle.identify(this.fs.readFileSync(descriptor))! };
  }

  private finish(life: Life, descriptor: number, bytes: number, pause: boolean, publish?: () => void) {
    const { path } = life;
    // A tree that has just been moved in is not watched yet.
    if (!this.watched || path.startsWith('tree')) this.excuse(life, descriptor);
    const finish = () => {
      this.fs.writeFileSync(descriptor, life.grow(bytes));
      this.fs.closeSync(descriptor);
      life.finish();
      publish?.();
      this.mark(this.at(path));
    };
    this.paused.set(path, { life, descriptor, finish });
    if (!pause) this.resume(path);
  }

  /** A rename over the name would not tell what it destroyed, so the occupant is moved out first. */
  private moveIn(from: string, path: string) {
    const grave = join(this.staging, 'old');
    while (!unless('EEXIST', () => (this.fs.linkSync(from, this.at(path)), true))) {
      if (!unless('ENOENT', () => (this.fs.renameSync(this.at(path), grave), true))) continue;
      this.oracle.identify(this.fs.readFileSync(grave))!.destroyed = true;
      this.fs.unlinkSync(grave);
    }
    this.fs.unlinkSync(from);
  }

  private writeWhole(file: string, path: string) {
    const life = this.oracle.begin(path);
    this.fs.writeFileSync(file, life.grow(this.size()), { mode });
    life.finish();
  }

  private mark(file: string) {
    if (this.strategy === 'marker') this.fs.writeFileSync(file + MARKER, '', { mode });
  }

  private unmark(path: string) {
    if (this.strategy === 'marker') unless('ENOENT', () => this.fs.unlinkSync(this.at(path) + MARKER));
  }

  private size() {
    return this.dice.between(2 * LABEL_BYTES, this.dice.oneIn(50) ? 400_000 : 3000);
  }

  private newPath(folder: string) {
    const path = join(folder, `file${this.serial++}.${this.oracle.writesRows ? 'csv' : 'dat'}`);
    this.paths.push(path);
    return path;
  }

  private at(path: string) {
    return join(this.ingress, path);
  }
}
