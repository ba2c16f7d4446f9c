import { fault } from './fault.ts';
import type { FtpsEgress, SftpEgress } from './generated/types.ts';
import { resolvePrefix } from './template.ts';

/** A public key as a .pub file, known_hosts or ssh-keyscan has it. Comments and revoked keys do not match. */
export const HOST_KEY =
  /^[ \t\uFEFF]*(?:[^\s#@]\S*[ \t]+)?((?:ssh-(?:ed25519|rsa|dss)|ecdsa-sha2-nistp(?:256|384|521)))[ \t]+(AAAA[A-Za-z\d+/]+=*)/gm;

/**
 * Validates an SFTP or FTPS egress, and moves `baseDir` into the prefix. `baseDir` becomes "/" if it was absolute, and
 * otherwise empty.
 */
export function resolveFileServer(
  egress: SftpEgress | FtpsEgress,
  values: ReadonlyMap<string, string>,
  at: string,
): void {
  const { baseDir } = egress;
  if (baseDir !== baseDir.trim()) throw fault(`${at}.baseDir`, 'must not start or end with a space');
  egress.prefix = resolvePrefix(baseDir.replace(/^~(\/|$)/, ''), values, `${at}.baseDir`) + egress.prefix;
  egress.baseDir = baseDir.startsWith('/') ? '/' : '';
  if (egress.chunkBytes < 65_536) throw fault(`${at}.chunkBytes`, 'must be at least 64KiB');
  if (egress.type === 'ftps') {
    if (!egress.passive) throw fault(`${at}.passive`, 'must be true: active mode is not supported');
    return;
  }
  if (egress.hostKey !== undefined && !egress.hostKey.match(HOST_KEY)) {
    throw fault(`${at}.hostKey`, 'must be a public key, such as "ssh-ed25519 AAAA...", not a fingerprint or a path');
  }
  if (egress.privateKey?.includes('PRIVATE KEY')) {
    throw fault(`${at}.privateKey`, "must be the key file's path; to give the key itself, use credentials");
  }
  if (egress.credentials) return;
  if (!egress.username) throw fault(`${at}.username`, 'is required, unless credentials is set');
  if (!egress.password && !egress.privateKey) throw fault(at, 'needs privateKey, password or credentials');
}
