import { createHash } from 'node:crypto';
import { existsSync, lstatSync, mkdirSync, readdirSync, realpathSync, rmdirSync, statSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';

/** Stands in for a state directory whose disk is full. It outlives the process, but not a reboot. */
export class MemoryDirectory {
  readonly path: string;

  constructor(private readonly stateDirectory: string) {
    const id = createHash('sha256').update(realPathOf(resolve(stateDirectory)));
    this.path = `/dev/shm/file-replicator-${id.digest('hex').slice(0, 16)}`;
  }

  /** Anyone can make an entry in /dev/shm, so only a private directory of our own counts. */
  exists(): boolean {
    return this.belongsTo(process.geteuid?.());
  }

  /**
   * Whether a client may connect to a socket in it: it must belong to this user, or to the state directory's owner, as
   * when root runs `status`.
   */
  isTrusted(): boolean {
    return this.exists() || this.belongsTo(statSync(nearestExisting(this.stateDirectory)).uid);
  }

  /** Creates the directory. Returns whether it can be used. */
  make(): boolean {
    try {
      if (!existsSync(this.path)) mkdirSync(this.path, 0o700);
    } catch (error) {
      log.debug(`Cannot keep state in memory: ${messageOf(error)}`);
    }
    return this.exists();
  }

  removeIfEmpty(): void {
    if (this.exists() && readdirSync(this.path).length === 0) rmdirSync(this.path);
  }

  private belongsTo(uid: number | undefined): boolean {
    const stats = existsSync(this.path) ? lstatSync(this.path) : undefined;
    return stats?.isDirectory() === true && stats.uid === uid && (stats.mode & 0o077) === 0;
  }
}

function realPathOf(path: string): string {
  const existing = nearestExisting(path);
  return join(realpathSync(existing), relative(existing, path));
}

function nearestExisting(path: string): string {
  return existsSync(path) ? path : nearestExisting(dirname(path));
}
