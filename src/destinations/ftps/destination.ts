import { egressSecret, type SecretReader } from '../../common/secret.ts';
import type { FtpsEgress } from '../../config/settings.ts';
import { Fault } from '../../engine/destination.ts';
import { FileServerDestination } from '../file-server.ts';
import { Pool } from '../pool.ts';
import { FtpConnection } from './connection.ts';
import { CannotResume, FtpSession } from './session.ts';

const LIMITS = { connections: 8, usersEach: 1 };
/** Finding out that a server does not resume costs a chunk, so it is remembered for a while. */
const NO_RESUME_MS = 3_600_000;

export function createFtpsDestination(settings: FtpsEgress, secrets: SecretReader): FileServerDestination {
  const login = egressSecret(settings, secrets, { anyOf: [['username', 'password']] });
  const pool = new Pool((signal, track) => FtpConnection.open(settings, login, signal, track), LIMITS);
  let wholeUntil = 0;
  return new FileServerDestination(settings, {
    traffic: pool.traffic,
    resumes: () => performance.now() >= wholeUntil,
    session: (caller, work) =>
      pool.use(caller, (connection) =>
        connection.serve(caller, () =>
          work(new FtpSession(connection, performance.now() < wholeUntil)).catch((error: unknown) => {
            if (!(error instanceof CannotResume)) throw error;
            wholeUntil = performance.now() + NO_RESUME_MS;
            return work(new FtpSession(connection, true));
          }),
        ),
      ),
    checkName(name) {
      // A line break would start a command. Servers trim a line's end, and would take it for another file.
      if (/\p{Cc}| $/u.test(name)) {
        throw new Fault('permanent', 'FTP cannot carry a name that holds a control character or ends in a space');
      }
    },
    close: () => pool.close(),
  });
}
