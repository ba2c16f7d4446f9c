/** The verbs over a Unix socket in the state directory. A connection carries one JSON request and one JSON reply. */
import { once } from 'node:events';
import { chmodSync, mkdirSync, rmSync } from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { codeOf, isFull, isMissing, messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import { MemoryDirectory } from '../store/memory-directory.ts';
import { withSocketPath } from '../store/socket-path.ts';
import { dispatch, type Call, type Outcome, type Verbs } from './dispatch.ts';

/** A socket's mode can be set only once it is listening, so a private directory guards it from the start. */
const DIRECTORY = 'control';
const NAME = 'verbs.sock';

const MAX_REQUEST_BYTES = 128 * 1024;
const MAX_RESULT_BYTES = 1024 * 1024;
const MAX_REPLY_BYTES = MAX_RESULT_BYTES + 1024;
const MAX_CONNECTIONS = 32;
const IDLE_TIMEOUT_MS = 60_000;

/** The caller holds the state directory's lock, so a socket that is there already is a dead process's. */
export async function serveSocket(stateDirectory: string, verbs: () => Verbs | Promise<Verbs>): Promise<() => void> {
  try {
    return await listenIn(join(stateDirectory, DIRECTORY), verbs);
  } catch (error) {
    const memory = new MemoryDirectory(stateDirectory);
    if (!isFull(error) || !memory.make()) throw error;
    return listenIn(memory.path, verbs);
  }
}

async function listenIn(directory: string, verbs: () => Verbs | Promise<Verbs>): Promise<() => void> {
  const remove = (): void => rmSync(join(directory, NAME), { force: true });
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  chmodSync(directory, 0o700);
  remove();

  const clients = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    clients.add(socket);
    socket.on('close', () => clients.delete(socket));
    socket.on('error', (error) => log.debug(`A client of the control socket left: ${error.message}`));
    socket.setTimeout(IDLE_TIMEOUT_MS, () => socket.destroy());
    void answer(socket, verbs).then((outcome) => socket.end(JSON.stringify(outcome)));
  }).unref();
  server.maxConnections = MAX_CONNECTIONS;
  await withSocketPath(directory, NAME, (path) => once(server.listen(path), 'listening'));
  server.on('error', (error) => log.warn(`The control socket refused a client: ${error.message}`));
  return () => {
    server.close();
    for (const socket of clients) socket.destroy();
    remove();
  };
}

/** Rejects with the system's error if nothing listens there, or if we may not connect. */
export async function askSocket(stateDirectory: string, verb: string, args: Call['args']): Promise<Outcome> {
  try {
    return await askIn(join(stateDirectory, DIRECTORY), verb, args);
  } catch (error) {
    // A component that started on a full disk listens in memory.
    const memory = new MemoryDirectory(stateDirectory);
    if (!(isMissing(error) || codeOf(error) === 'ECONNREFUSED') || !memory.isTrusted()) throw error;
    return askIn(memory.path, verb, args);
  }
}

function askIn(directory: string, verb: string, args: Call['args']): Promise<Outcome> {
  return withSocketPath(directory, NAME, async (path) => {
    const socket = connect(path);
    socket.setTimeout(IDLE_TIMEOUT_MS, () => socket.destroy(new Error(`No reply to ${verb} within a minute`)));
    socket.end(JSON.stringify({ verb, args }));
    try {
      const reply = await readAll(socket, MAX_REPLY_BYTES);
      if (!reply) throw new Error(`The component stopped before it answered ${verb}`);
      return JSON.parse(reply) as Outcome;
    } finally {
      socket.destroy();
    }
  });
}

async function answer(socket: Socket, verbs: () => Verbs | Promise<Verbs>): Promise<Outcome> {
  try {
    const { verb, args = {} } = JSON.parse(await readAll(socket, MAX_REQUEST_BYTES)) as Record<string, unknown>;
    if (typeof verb !== 'string' || typeof args !== 'object' || !args) throw new Error('Send {"verb", "args"}');
    const fits = (result: object): boolean => Buffer.byteLength(JSON.stringify(result)) <= MAX_RESULT_BYTES;
    return await dispatch(await verbs(), verb, { args: { ...args }, fits });
  } catch (error) {
    return { ok: false, error: { code: 'INVALID_REQUEST', message: messageOf(error) } };
  }
}

/** Leaves the socket open for a reply, even past the limit. */
function readAll(socket: Socket, limit: number): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    socket.on('data', (chunk: Buffer) => {
      if (socket.bytesRead <= limit) chunks.push(chunk);
      else reject(new Error(`The message is larger than ${limit} bytes`));
    });
    socket.on('end', () => resolve(Buffer.concat(chunks).toString())).on('error', reject);
  });
}
