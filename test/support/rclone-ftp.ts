import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { basename, dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { finished, pipeline } from 'node:stream/promises';
import { createSecureContext, TLSSocket } from 'node:tls';
import { listen, LOOPBACK } from './processes.ts';
import type { Certificates } from './tls.ts';

/**
 * Stands in for `rclone serve ftp --cert`, which Debian leaves out of its build. The replies are those of rclone
 * 1.73.3 without a VFS cache. A directory without the owner's write bit is refused.
 */
export async function startRcloneFtp(root: string, own: Certificates, forData = own) {
  /** By verb, a line that goes once before its reply. */
  const interjections = new Map<string, string>();
  /** Verbs that get no reply until the next command has come. */
  const answeredLate = new Set<string>();
  const contextOf = ({ key, cert }: Certificates) => createSecureContext({ key, cert });
  const controlContext = contextOf(own);
  const dataContext = forData === own ? controlContext : contextOf(forData);
  const secure = (socket: Socket, secureContext = dataContext) =>
    new TLSSocket(socket, { isServer: true, secureContext }).on('error', () => {});

  async function converse(control: TLSSocket) {
    const say = (text: string) => control.write(`${text}\r\n`);
    let previous = { verb: '', path: '' };
    let data: Promise<Socket> | undefined;

    async function answer(verb: string, path: string): Promise<string> {
      const attempt = (success: string, action: () => unknown) => {
        try {
          action();
          return success;
        } catch {
          return '550 Action not taken';
        }
      };
      const stats = fs.statSync(path, { throwIfNoEntry: false });
      switch (verb) {
        case 'USER':
          return '331 Password required';
        case 'PASS':
          return '230 Logged in';
        case 'TYPE':
          return '200 Binary';
        case 'OPTS':
          return basename(path) === 'UTF8 ON' ? '200 UTF8 mode enabled' : '550 Unknow params';
        case 'PBSZ':
        case 'PROT':
          return '550 Action not taken';
        case 'PWD':
          return '257 "/" is the current directory';
        case 'CWD':
          return stats?.isDirectory() ? '250 Changed' : '550 Not changed';
        case 'SIZE':
          return stats ? `213 ${stats.isDirectory() ? 0 : stats.size}` : `450 path ${path} not found`;
        case 'REST':
        case 'RNFR':
          return verb === 'REST' || stats ? '350 Go on' : '550 Action not taken';
        case 'RNTO':
          return attempt('250 Renamed', () => fs.renameSync(previous.path, path));
        case 'DELE':
          return attempt('250 Deleted', () => fs.unlinkSync(path));
        case 'RMD':
          return attempt('250 Deleted', () => fs.rmdirSync(path));
        case 'MKD':
          return attempt('257 Created', () => stats?.isDirectory() || fs.mkdirSync(path));
        case 'EPSV': {
          const listener = createServer({ noDelay: true }).unref();
          data = once(listener, 'connection').then(([socket]) => (listener.close(), socket.on('error', () => {})));
          return `229 Passive (|||${await listen(listener)}|)`;
        }
        case 'RETR':
          if (!stats?.isFile()) return '551 File not available';
          say('150 Starting');
          await finished(secure(await data!).end(fs.readFileSync(path)), { readable: false });
          return '226 Sent';
        case 'STOR': {
          // It says this before it opens the file, and after a refusal it never touches the data connection.
          say('150 Starting');
          const parent = fs.statSync(dirname(path), { throwIfNoEntry: false });
          if (!parent) return '450 error during transfer: file does not exist';
          if (previous.verb === 'REST') return '450 error during transfer: Function not implemented';
          if (!(parent.mode & 0o200)) return '450 error during transfer: permission denied';
          const socket = secure(await data!);
          await pipeline(socket, fs.createWriteStream(path, { fd: fs.openSync(path, 'w') }));
          socket.end();
          return '226 Received';
        }
        default:
          return '500 Command not found';
      }
    }

    say('220 Welcome');
    const unsaid: string[] = [];
    for await (const line of createInterface(control)) {
      unsaid.splice(0).forEach(say);
      const [verb = '', ...words] = line.split(' ');
      const path = join(root, join('/', words.join(' ')));
      const interjection = interjections.get(verb);
      if (interjection && interjections.delete(verb)) say(interjection);
      const reply = await answer(verb, path).catch(() => '450 error during transfer: connection reset by peer');
      if (answeredLate.has(verb)) unsaid.push(reply);
      else say(reply);
      previous = { verb, path };
    }
  }

  const server = createServer(
    { noDelay: true },
    (socket) => void converse(secure(socket, controlContext)).catch(() => socket.destroy()),
  );
  const port = await listen(server);
  return {
    egress: { type: 'ftps', host: LOOPBACK, port, explicitTls: false, caPath: own.caPath },
    interjections,
    answeredLate,
    stop: () => void server.close(),
  };
}
