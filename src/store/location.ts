import { existsSync, renameSync, rmSync, statSync } from 'node:fs';
import { copyFile, mkdir, open, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { isFull, messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { openDatabase, type Database } from './database.ts';
import { Headroom } from './headroom.ts';
import { Lock } from './lock.ts';
import { MemoryDirectory } from './memory-directory.ts';
import { hasRoom, makeRoom, setAsideIfDamaged } from './recovery.ts';

/**
 * The open database, and where it lies. If the disk has no room for a new one, it starts in memory, so that files can
 * be sent and room made, and then moves to the disk. A reboot before that costs what a damaged store does: a new scan.
 */
export class Location {
  private headroom: Headroom;
  private complained = false;

  private constructor(
    public db: Database,
    private path: string,
    /** Its place on the disk. */
    private readonly home: string,
    private readonly lock: Lock,
    /** Says what was wrong with the store that this one replaces. */
    readonly damage: string | undefined,
  ) {
    this.headroom = new Headroom(db, path);
  }

  static async open(directory: string, reader: string | undefined): Promise<Location> {
    const memory = new MemoryDirectory(directory);
    const lock = await Lock.take(directory, memory);
    try {
      const [home, standIn] = [join(directory, 'store'), join(memory.path, 'store')];
      // A move that was cut short leaves a part of a copy, or a whole one and its original.
      rmSync(stagingOf(home), { recursive: true, force: true });
      if (memory.exists() && holdsStore(home)) rmSync(standIn, { recursive: true, force: true });

      let path = memory.exists() && holdsStore(standIn) ? standIn : home;
      const damage = reader && (await setAsideIfDamaged(path, reader));
      if (!holdsStore(home) && !(lock.onDisk && makeRoom(home)) && memory.make()) path = standIn;
      if (!makeRoom(path)) throw Object.assign(new Error('The disk is full'), { code: 'ENOSPC' });
      if (path !== home) log.warn(`The disk of ${directory} is full, so the queue is in memory until there is room`);
      const location = new Location(await openDatabase(path), path, home, lock, damage);
      await location.maintain();
      return location;
    } catch (error) {
      await lock.release();
      throw error;
    }
  }

  get inMemory(): boolean {
    return this.path !== this.home;
  }

  get shortOfRoom(): boolean {
    return this.inMemory || this.headroom.short;
  }

  /** Takes what room the disk has gained. Call only between commits: it may replace `db`. Never rejects. */
  async maintain(): Promise<void> {
    await this.headroom.restore();
    if (!this.inMemory) return;
    await this.moveHome().catch((error: unknown) => {
      if (isFull(error) || this.complained) return;
      log.error(`Cannot move the queue from memory to ${this.home}: ${messageOf(error)}`);
      this.complained = true;
    });
  }

  async close(): Promise<void> {
    if (this.inMemory) await this.maintain();
    await this.db.close();
    await this.lock.release();
  }

  private async moveHome(): Promise<void> {
    const { db, path, home } = this;
    await this.lock.holdOnDisk();
    if (!hasRoom(dirname(home), statSync(join(path, 'data.mdb')).size)) return;
    try {
      await copyStore(path, stagingOf(home));
      renameSync(stagingOf(home), home);
      await flush(dirname(home));
      this.db = await openDatabase(home);
    } catch (error) {
      // The next start would prefer a copy on the disk, however old.
      for (const copy of [stagingOf(home), home]) rmSync(copy, { recursive: true, force: true });
      throw error;
    }
    this.path = home;
    this.headroom = new Headroom(this.db, home);
    log.info(`The queue is now on the disk, in ${dirname(home)}`);
    await db.close();
    rmSync(path, { recursive: true });
  }
}

function holdsStore(path: string): boolean {
  return existsSync(join(path, 'data.mdb'));
}

function stagingOf(home: string): string {
  return `${home}.new`;
}

async function copyStore(from: string, to: string): Promise<void> {
  await mkdir(to);
  await copyFile(join(from, 'data.mdb'), join(to, 'data.mdb'));
  // LMDB would make this file sparse and map it, which kills the process if the disk has filled again.
  await writeFile(join(to, 'lock.mdb'), Buffer.alloc(statSync(join(from, 'lock.mdb')).size));
  await flush(join(to, 'data.mdb'), to);
}

async function flush(...paths: string[]): Promise<void> {
  for (const path of paths) {
    const file = await open(path);
    await file.sync().finally(() => file.close());
  }
}
