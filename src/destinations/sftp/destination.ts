import { egressSecret, type SecretReader } from '../../common/secret.ts';
import type { SftpEgress } from '../../config/settings.ts';
import { AddressOrder } from '../../net/connect.ts';
import { FileServerDestination } from '../file-server.ts';
import { Pool } from '../pool.ts';
import { connect } from './connection.ts';
import { SftpSession } from './session.ts';
import { RequestWindow } from './window.ts';

/** Files share connections. There are several because OpenSSH serves each one's requests, flushes too, in turn. */
const LIMITS = { connections: 4, usersEach: Infinity };

export function createSftpDestination(settings: SftpEgress, secrets: SecretReader): FileServerDestination {
  const login = egressSecret(settings, secrets, {
    anyOf: [
      ['username', 'password'],
      ['username', 'privateKey'],
    ],
    optional: ['passphrase'],
  });
  const addresses = new AddressOrder();
  const pool = new Pool((signal, track) => connect(settings, login, addresses, signal, track), LIMITS);
  const shared = { fsync: settings.fsync, sessions: 0, window: new RequestWindow() };
  return new FileServerDestination(settings, {
    traffic: pool.traffic,
    session: (caller, work) =>
      pool.use(caller, async (connection) => {
        const session = new SftpSession(connection, caller, shared);
        shared.sessions++;
        try {
          return await work(session);
        } finally {
          shared.sessions--;
          session.end();
        }
      }),
    close: () => pool.close(),
  });
}
