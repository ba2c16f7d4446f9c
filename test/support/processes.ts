import { execFile, spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Server } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';

export const LOOPBACK = '127.0.0.1';

/** Runs a program to its end. A failure rejects with what the program wrote to stderr. */
export const run = promisify(execFile);

/** Listens on a loopback port that the system picks unless it is given, and returns it. */
export async function listen(server: Server, port = 0) {
  await once(server.listen(port, LOOPBACK), 'listening');
  return (server.address() as AddressInfo).port;
}

/** For a program that must be told its port. */
export async function freePort() {
  const server = createServer();
  const port = await listen(server);
  await once(server.close(), 'close');
  return port;
}

const running = new Set<{ kill(signal: NodeJS.Signals): boolean }>();
export const killRunning = () => running.forEach((child) => child.kill('SIGKILL'));
process.on('exit', killRunning);

export type Started = ReturnType<typeof start>;

/** Starts a program and collects what it prints. It does not outlive this process. */
export function start(program: string, args: string[], options: SpawnOptions = {}) {
  const child = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  const printed = { stdout: '', stderr: '' };
  running.add(child);
  child.stdout.setEncoding('utf8').on('data', (text) => (printed.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (printed.stderr += text));
  child.on('error', (error) => (printed.stderr += error.message));
  const exited = new Promise<{ code: number | null; signal: NodeJS.Signals | null }>((resolve) => {
    child.on('close', (code, signal) => {
      running.delete(child);
      resolve({ code, signal });
    });
  });

  return {
    pid: child.pid!,
    exited,
    stdout: () => printed.stdout,
    stderr: () => printed.stderr,
    output: () => printed.stdout + printed.stderr,
    isRunning: () => running.has(child),
    /** Signals the program and waits for its end; kills it if that takes over 10 s. */
    async stop(signal: NodeJS.Signals = 'SIGTERM') {
      child.kill(signal);
      const impatience = setTimeout(() => child.kill('SIGKILL'), 10_000);
      return exited.finally(() => clearTimeout(impatience));
    },
  };
}

/**
 * Waits for a condition, and fails with the program's output if the program ends first or time is nearly up. A missing
 * file means "not yet", since the program may rename one between the condition's listing and its read.
 */
export async function waitFor(program: Started, what: string, holds: () => boolean | Promise<boolean>, everyMs = 25) {
  const deadline = Date.now() + 50_000;
  for (; ; await delay(everyMs)) {
    let cause: unknown;
    try {
      if (await holds()) return;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
      cause = error;
    }
    if (!program.isRunning()) throw new Error(`The program ended before ${what}:\n${program.output()}`, { cause });
    if (Date.now() > deadline) throw new Error(`50 s passed before ${what}:\n${program.output()}`, { cause });
  }
}

export function waitForPort(server: Started, port: number) {
  return waitFor(server, `port ${port} opened`, () => {
    const socket = connect(port, LOOPBACK);
    return new Promise<boolean>((resolve) => {
      socket.on('connect', () => resolve(true)).on('error', () => resolve(false));
    }).finally(() => socket.destroy());
  });
}
