import { encodePath } from '../../http/client.ts';

/** Where a bucket's requests go, and what they are signed for. */
export interface Endpoint {
  /** A key is appended to its path. */
  readonly url: URL;
  readonly region: string;
  /** Amazon S3 itself, whose behaviour need not be learned. */
  readonly amazon: boolean;
}

export const DEFAULT_REGION = 'us-east-1';

export function pathStyle(endpointUrl: string, bucket: string, region: string): Endpoint {
  const { origin, pathname, hostname } = new URL(endpointUrl);
  const url = new URL(`${origin}${pathname.replace(/\/$/, '')}/${encodePath(bucket)}`);
  return { url, region, amazon: /(^|\.)s3[.-]([\w.-]+\.)?amazonaws\.com(\.cn)?$/.test(hostname) };
}
