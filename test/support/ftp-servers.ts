import { dirname } from 'node:path';
import type { Debian } from './debian.ts';
import { freePort, LOOPBACK, start, waitForPort } from './processes.ts';
import { serverAccount } from './server-account.ts';
import { makeCertificates } from './tls.ts';

export const PROFTPD = ['proftpd-core', 'proftpd-mod-crypto', 'libnss-wrapper'];
export const VSFTPD = ['vsftpd', 'libnss-wrapper'];

async function prepare(programs: Debian) {
  const account = await serverAccount(programs);
  const tls = await makeCertificates(account.directory);
  account.own(tls.keyPath);
  const port = await freePort();
  async function launch(command: string[], egress: object, fileLimit = 0) {
    const limit = fileLimit ? `trap '' XFSZ; ulimit -f ${fileLimit / 512};` : '';
    const server = start('/bin/sh', ['-c', `${limit} exec "$@"`, 'sh', ...command], account.spawnOptions);
    await waitForPort(server, port);
    return {
      ...account,
      port,
      /** Add `baseDir` from `newDirectory()`. */
      egress: { type: 'ftps', host: LOOPBACK, port, caPath: tls.caPath, ...egress },
      output: server.output,
      stop: () => server.stop().then(account.remove),
    };
  }
  return { account, tls, port, launch };
}

/** Debian's ProFTPD with explicit TLS. By default it resumes uploads and answers HASH. */
export async function startProftpd(
  programs: Debian,
  { resume = true, hash = true, overwrite = true, tlsRequired = 'on', extra = '' } = {},
) {
  const { account, tls, port, launch } = await prepare(programs);
  const configuration = account.write(
    'proftpd.conf',
    `ModulePath ${dirname(programs.file('usr/lib/proftpd/mod_tls.so'))}
LoadModule mod_tls.c
${hash ? 'LoadModule mod_digest.c' : ''}
DefaultAddress ${LOOPBACK}
SocketBindTight on
Port ${port}
UseIPv6 off
UseReverseDNS off
PidFile ${account.directory}/pid
ScoreboardFile ${account.directory}/scoreboard
DelayTable none
ControlsEngine off
User ${account.login.username}
Group ${account.login.username}
WtmpLog off
TransferLog none
AuthOrder mod_auth_file.c
AuthUserFile ${account.passwd}
RequireValidShell off
AllowOverwrite ${overwrite ? 'on' : 'off'}
AllowStoreRestart ${resume ? 'on' : 'off'}
TLSEngine on
TLSRequired ${tlsRequired}
TLSECCertificateFile ${tls.certPath}
TLSECCertificateKeyFile ${tls.keyPath}
${extra}
`,
  );
  return launch([programs.program('proftpd'), '-n', '-c', configuration], account.login);
}

/** Debian's vsftpd with implicit TLS. Without privileges it knows only the anonymous user. */
export async function startVsftpd(programs: Debian, { extra = '', fileLimit = 0 } = {}) {
  const { account, tls, port, launch } = await prepare(programs);
  const on = `listen run_as_launching_user anonymous_enable write_enable anon_upload_enable anon_mkdir_write_enable
    anon_other_write_enable ssl_enable implicit_ssl allow_anon_ssl force_anon_data_ssl require_ssl_reuse`;
  const configuration = account.write(
    'vsftpd.conf',
    `${on.replace(/(\w+)\s*/g, '$1=YES\n')}listen_address=${LOOPBACK}
listen_port=${port}
anon_root=${account.home}
ftp_username=${account.login.username}
anon_umask=022
seccomp_sandbox=NO
rsa_cert_file=${tls.certPath}
rsa_private_key_file=${tls.keyPath}
ssl_ciphers=HIGH
${extra}
`,
  );
  return launch([programs.program('vsftpd'), configuration], { explicitTls: false }, fileLimit);
}
