/** Stores on the far side of a shaped link, as the product and rclone reach them. */
import { crc32c } from '@node-rs/crc32';
import { createHash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { LOOPBACK, run } from '../support/processes.ts';
import { rcloneRemote } from '../support/rclone.ts';
import { listTree } from '../support/scratch.ts';
import { FAR_HOST } from '../support/shaped-link.ts';
import { makeCertificates } from '../support/tls.ts';
import { startWorker } from '../support/worker.ts';
import { startSink, type SinkReport } from './sink/start.ts';

/** As long as the token that a Greengrass device sends with each request. */
const SESSION_TOKEN = createHash('shake256', { outputLength: 750 }).digest('base64');

export interface FarStore {
  egress: Record<string, unknown>;
  /** The same place for rclone. */
  remote: string;
  /** For either client. */
  env: NodeJS.ProcessEnv;
  /** Call it once, at the end. */
  report(): Promise<Pick<SinkReport, 'objects' | 'arrivals'> & Partial<SinkReport>>;
  stop(): Promise<void>;
}

async function certifyFarHost(directory: string) {
  const tls = await makeCertificates(directory);
  const { stdout } = await run('openssl', [
    ...[
      'req',
      '-x509',
      '-subj',
      '/CN=far',
      '-key',
      tls.keyPath,
      '-CA',
      tls.caPath,
      '-CAkey',
      join(directory, 'ca.key'),
    ],
    ...['-addext', `subjectAltName=IP:${FAR_HOST},IP:${LOOPBACK}`, '-addext', 'basicConstraints=critical,CA:FALSE'],
  ]);
  return { ...tls, cert: stdout };
}

/** The sink, with TLS and a session token. Without a link's `under`, it is on loopback. */
export async function startFarS3(under: string[] | undefined, directory: string, keepIn?: string) {
  const sink = await startSink({ tls: await certifyFarHost(directory), under, keepIn });
  const endpoint = under ? sink.endpoint.replace(LOOPBACK, FAR_HOST) : sink.endpoint;
  return {
    egress: { type: 's3', bucket: sink.bucket, endpointUrl: endpoint },
    remote: `s3:${sink.bucket}`,
    env: {
      ...rcloneRemote({ endpoint, accessKeyId: 'bench', secretAccessKey: 'bench' }, 'Other'),
      RCLONE_CONFIG_S3_SESSION_TOKEN: SESSION_TOKEN,
      SSL_CERT_FILE: sink.caPath,
      AWS_SESSION_TOKEN: SESSION_TOKEN,
      NODE_EXTRA_CA_CERTS: sink.caPath,
    },
    report: sink.takeReport,
    stop: sink.stop,
  } satisfies FarStore;
}

export async function startFarSftp(under: string[]): Promise<FarStore> {
  const server = startWorker(join(import.meta.dirname, 'far-sftp.ts'), under);
  const egress = await server.ask<Record<'host' | 'port' | 'username' | 'privateKey' | 'baseDir', string>>({});
  return {
    egress,
    remote: `sftp:${egress.baseDir}`,
    env: {
      RCLONE_CONFIG: '/dev/null',
      RCLONE_CONFIG_SFTP_TYPE: 'sftp',
      RCLONE_CONFIG_SFTP_HOST: egress.host,
      RCLONE_CONFIG_SFTP_PORT: egress.port,
      RCLONE_CONFIG_SFTP_USER: egress.username,
      RCLONE_CONFIG_SFTP_KEY_FILE: egress.privateKey,
    },
    async report() {
      const objects: SinkReport['objects'] = new Map();
      const arrivals = [];
      for (const name of listTree(egress.baseDir)) {
        const bytes = readFileSync(join(egress.baseDir, name));
        objects.set(name, { size: bytes.length, crc: crc32c(bytes) });
        arrivals.push(statSync(join(egress.baseDir, name)).ctimeMs);
      }
      return { objects, arrivals: arrivals.sort((a, b) => a - b) };
    },
    stop: server.stop,
  };
}
