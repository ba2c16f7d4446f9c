import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { connect, createServer, type Server } from 'node:net';
import { join } from 'node:path';
import { codeOf, isFull, isMissing, UsageError } from '../common/errors.ts';
import type { MemoryDirectory } from './memory-directory.ts';
import { withSocketPath } from './socket-path.ts';

/**
 * Holds a state directory for this process with a listening socket, which the kernel closes however the process ends.
 * Each contender listens under a name of its own before it looks for others, so two can never both win.
 */
export class Lock {
  private readonly name = `lock-${randomBytes(4).toString('hex')}`;
  /** The listening sockets, by their directory. */
  private readonly servers = new Map<string, Server>();

  private constructor(
    private readonly directory: string,
    private readonly memory: MemoryDirectory,
  ) {}

  /** Makes the directory. If the disk has no room for that or for the socket, the socket goes into `memory`. */
  static async take(directory: string, memory: MemoryDirectory): Promise<Lock> {
    const lock = new Lock(directory, memory);
    try {
      await lock.holdOnDisk().catch((error: unknown) => {
        if (!isFull(error) || !memory.make()) throw error;
        return lock.holdIn(memory.path);
      });
      return lock;
    } catch (error) {
      await lock.release();
      throw error;
    }
  }

  get onDisk(): boolean {
    return this.servers.has(this.directory);
  }

  async holdOnDisk(): Promise<void> {
    mkdirSync(this.directory, { recursive: true, mode: 0o700 });
    await this.holdIn(this.directory);
  }

  async release(): Promise<void> {
    for (const [place, server] of this.servers) {
      await once(server.close(), 'close');
      rmSync(join(place, this.name), { force: true });
    }
    this.servers.clear();
    this.memory.removeIfEmpty();
  }

  private async holdIn(place: string): Promise<void> {
    if (!this.servers.has(place)) {
      const server = createServer((socket) => socket.destroy()).unref();
      await withSocketPath(place, this.name, (path) => once(server.listen({ path, writableAll: true }), 'listening'));
      this.servers.set(place, server);
    }
    if (existsSync(this.directory)) await this.requireNoOtherHolder(this.directory);
    if (this.memory.exists()) await this.requireNoOtherHolder(this.memory.path);
  }

  private async requireNoOtherHolder(place: string): Promise<void> {
    for (const other of readdirSync(place).filter((entry) => /^lock-[\da-f]{8}$/.test(entry) && entry !== this.name)) {
      if (await withSocketPath(place, other, isListening)) {
        const problem = `Another file-replicator is using the state directory ${this.directory}`;
        throw new UsageError(`${problem}. Stop it, or choose another with --state.`);
      }
      rmSync(join(place, other), { force: true });
    }
  }
}

async function isListening(address: string): Promise<boolean> {
  const socket = connect(address);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    if (codeOf(error) === 'ECONNREFUSED' || codeOf(error) === 'ECONNRESET' || isMissing(error)) return false;
    throw error;
  } finally {
    socket.destroy();
  }
}
