import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Debian } from './debian.ts';
import { freePort, LOOPBACK, run, start, waitForPort } from './processes.ts';
import { serverAccount } from './server-account.ts';

export const RCLONE_SFTP = ['rclone', 'openssh-client', 'libnss-wrapper'];

/** `rclone serve sftp`, whose rename replaces what is there. */
export async function startRcloneSftp(programs: Debian) {
  const account = await serverAccount(programs);
  const { login, home, directory } = account;
  const key = join(directory, 'host');
  await run(programs.program('ssh-keygen'), ['-q', '-t', 'ed25519', '-N', '', '-f', key], programs);
  const port = await freePort();
  const options = { addr: `${LOOPBACK}:${port}`, user: login.username, pass: login.password, key: account.own(key) };
  // Without its cache, it sees at once what a test writes to its directory.
  const args = Object.entries({ ...options, config: '/dev/null', 'authorized-keys': '', 'dir-cache-time': '0s' });
  const command = ['serve', 'sftp', home, ...args.map(([name, value]) => `--${name}=${value}`)];
  const server = start(programs.program('rclone'), command, account.spawnOptions);
  await waitForPort(server, port);
  return {
    ...account,
    /** Add `baseDir`, the last part of `newDirectory()`. */
    egress: { type: 'sftp', host: LOOPBACK, port, ...login, hostKey: readFileSync(`${key}.pub`, 'utf8').trim() },
    stop: () => server.stop().then(account.remove),
  };
}

export interface S3Access {
  endpoint: string;
  accessKeyId: string;
  secretAccessKey: string;
}

/** Variables that give rclone one remote, `s3:`, and no configuration file. */
export function rcloneRemote({ endpoint, accessKeyId, secretAccessKey }: S3Access, provider: string) {
  return {
    RCLONE_CONFIG: '/dev/null',
    RCLONE_CONFIG_S3_TYPE: 's3',
    RCLONE_CONFIG_S3_PROVIDER: provider,
    RCLONE_CONFIG_S3_ENDPOINT: endpoint,
    RCLONE_CONFIG_S3_ACCESS_KEY_ID: accessKeyId,
    RCLONE_CONFIG_S3_SECRET_ACCESS_KEY: secretAccessKey,
  };
}

/** The remote, and its variables, by which rclone reaches the same place as an egress. */
export async function rcloneFor(program: string, settings: Record<string, unknown>) {
  const egress = settings as Record<string, string>;
  const { type, host, port, username: user = 'anonymous', password = 'none', baseDir, endpointUrl } = egress;
  const pass = (await run(program, ['obscure', password, '--config=/dev/null'])).stdout.trim();
  // vsftpd, the server with implicit TLS, refuses rclone's TLS 1.3 handshake.
  const tls = 'explicitTls' in egress ? 'tls' : 'explicit_tls';
  const sftpTuning = { set_modtime: false, disable_hashcheck: true, shell_type: 'none', chunk_size: '255k' };
  const remotes: Record<string, [path: string | undefined, options: object]> = {
    sftp: [baseDir, { type, host, port, user, key_file: egress.privateKey, ...sftpTuning }],
    ftps: [baseDir, { type: 'ftp', host, port, user, pass, [tls]: true, disable_tls13: tls === 'tls' }],
    http: ['', { type: 'webdav', url: egress.url, user, pass }],
    azure: [egress.container, { type: 'azureblob', sas_url: `${endpointUrl}/${egress.container}?${egress.sasToken}` }],
    gcs: [egress.bucket, { type, anonymous: true, endpoint: `${endpointUrl}/storage/v1/`, no_check_bucket: true }],
  };
  const [path, options] = remotes[type!]!;
  const variables = Object.entries(options).map(([key, value]) => [
    `RCLONE_CONFIG_TO_${key.toUpperCase()}`,
    `${value}`,
  ]);
  return {
    remote: `to:${path}`,
    env: { RCLONE_CONFIG: '/dev/null', SSL_CERT_FILE: egress.caPath, ...Object.fromEntries(variables) },
  };
}
