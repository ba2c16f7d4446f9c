import type { S3Egress } from '../../config/settings.ts';
import type { Connection } from './connection.ts';
import type { Endpoint } from './endpoint.ts';
import { Trial } from './trial.ts';

export const CHECKSUM_HEADERS = { crc32c: 'x-amz-checksum-crc32c', sha256: 'x-amz-checksum-sha256' } as const;

export type ChecksumAlgorithm = keyof typeof CHECKSUM_HEADERS;

/** What the store does, as far as real uploads have shown. Undefined is not known yet. */
export interface Traits {
  /** It checks and returns CRC32C and SHA-256 checksums. */
  checksums?: boolean;
  /** It reads a checksum that follows the body. */
  trailers?: boolean;
  /** It honours If-None-Match on PutObject. */
  conditions?: boolean;
  /** It refuses a request that carries such a checksum. */
  refusesChecksums?: boolean;
  /** When it last returned no digest and refused a read back, on the monotonic clock. */
  unconfirmedAt?: number;
}

const UNCONFIRMABLE_MS = 10 * 60_000;

/** One bucket as we use it: the way there, the settings and what is known of the store. */
export class Bucket {
  readonly amazon: boolean;
  readonly tls: boolean;
  readonly algorithm: ChecksumAlgorithm;
  readonly traits: Traits;
  readonly trailerTrial = new Trial();
  /** Sent with each request that creates an object. */
  readonly objectHeaders: Record<string, string>;

  constructor(
    readonly settings: S3Egress,
    endpoint: Endpoint,
    readonly connection: Connection,
  ) {
    const { storageClass, kmsKeyId, sse = kmsKeyId && 'aws:kms' } = settings;
    this.amazon = endpoint.amazon;
    this.tls = endpoint.url.protocol === 'https:';
    this.algorithm = settings.checksumAlgorithm === 'SHA256' ? 'sha256' : 'crc32c';
    this.traits = this.amazon ? { checksums: true, trailers: true, conditions: true } : {};
    this.objectHeaders = {
      'content-type': 'application/octet-stream',
      ...(storageClass && { 'x-amz-storage-class': storageClass }),
      ...(sse && { 'x-amz-server-side-encryption': sse }),
      ...(kmsKeyId && { 'x-amz-server-side-encryption-aws-kms-key-id': kmsKeyId }),
    };
  }

  /** The checksum to send with a new object, unless the store refuses it. */
  get acceptedAlgorithm(): ChecksumAlgorithm | undefined {
    return this.traits.refusesChecksums ? undefined : this.algorithm;
  }

  /** Sending more would only waste the link. That lapses, in case the store was not the one to answer. */
  get unconfirmable(): boolean {
    const { unconfirmedAt } = this.traits;
    return unconfirmedAt !== undefined && performance.now() - unconfirmedAt < UNCONFIRMABLE_MS;
  }
}

/** What was compared, as `algorithm:hex`. Only a `verify` below `checksum` lets that be nothing. */
export interface Proof {
  readonly checksum?: string;
}

export function proofOf(algorithm: string, digest: Buffer, suffix = ''): Proof {
  return { checksum: `${algorithm}:${digest.toString('hex')}${suffix}` };
}

export function bareEtag(etag: string | undefined): string | undefined {
  return etag?.replaceAll('"', '');
}
