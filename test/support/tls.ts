import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LOOPBACK, run } from './processes.ts';
import { giveToComponent } from './users.ts';

export type Certificates = Awaited<ReturnType<typeof makeCertificates>>;

/** Writes into `directory` a throw-away authority and a certificate from it for localhost and 127.0.0.1. */
export async function makeCertificates(directory: string) {
  const caPath = join(directory, 'ca.pem');
  const caKeyPath = join(directory, 'ca.key');
  const certPath = join(directory, 'server.pem');
  const keyPath = join(directory, 'server.key');
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'.split(' ');

  await run('openssl', [...request, '-subj', '/CN=Test authority', '-keyout', caKeyPath, '-out', caPath]);
  await run('openssl', [
    ...[...request, '-subj', '/CN=localhost', '-keyout', keyPath, '-out', certPath],
    ...['-CA', caPath, '-CAkey', caKeyPath],
    ...['-addext', `subjectAltName=DNS:localhost,IP:${LOOPBACK}`, '-addext', 'basicConstraints=critical,CA:FALSE'],
  ]);

  giveToComponent(keyPath);

  const read = (path: string) => readFile(path, 'utf8');
  return { caPath, certPath, keyPath, ca: await read(caPath), cert: await read(certPath), key: await read(keyPath) };
}
