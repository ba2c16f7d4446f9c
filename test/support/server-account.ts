import { chownSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import type { Debian } from './debian.ts';
import { run } from './processes.ts';
import { COMPONENT_UID, SEPARATE_USERS } from './users.ts';

const NOBODY = 65_534;
/** The product reads its key and the authority's certificate from the server's directory. */
const UID = SEPARATE_USERS ? COMPONENT_UID : NOBODY;

/** A directory and a made-up user for a file server, which then runs without privileges even if the tests have them. */
export async function serverAccount(programs: Debian) {
  const { uid, gid } = process.getuid!() === 0 ? { uid: UID, gid: NOBODY } : userInfo();
  const directory = realpathSync(mkdtempSync(join(tmpdir(), 'fr-server-')));
  const login = { username: 'gateway', password: 'server-password' };
  const own = (path: string) => (chownSync(path, uid, gid), path);
  const write = (name: string, text: string) => {
    writeFileSync(join(directory, name), text, { mode: 0o600 });
    return own(join(directory, name));
  };
  const home = join(own(directory), 'home');
  mkdirSync(home);
  const hash = (await run('openssl', ['passwd', '-1', login.password])).stdout.trim();
  const passwd = write('passwd', `${login.username}:${hash}:${uid}:${gid}::${own(home)}:/bin/sh\n`);
  const entry = readFileSync(passwd, 'utf8');
  const env = {
    ...programs.env,
    LD_PRELOAD: programs.library('libnss_wrapper.so'),
    NSS_WRAPPER_PASSWD: passwd,
    NSS_WRAPPER_GROUP: write('group', `${login.username}:x:${gid}:\n`),
  };
  return {
    directory,
    home,
    login,
    passwd,
    own,
    write,
    spawnOptions: { uid, gid, env },
    /** A new directory that the user may write to. */
    newDirectory: () => own(mkdtempSync(join(home, 'out-'))),
    /** Refuses logins until the returned function is called. */
    lock() {
      write('passwd', entry.replace(hash, '!'));
      return () => write('passwd', entry);
    },
    remove: () => rmSync(directory, { recursive: true, force: true, maxRetries: 3 }),
  };
}
