import type { CredentialSource } from './credential-cache.ts';

export interface AwsCredentials {
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
  readonly sessionToken?: string;
  readonly expiration?: Date;
}

/** Fetches credentials afresh. Callers keep them until they near expiry or are refused. */
export type AwsCredentialSource = CredentialSource<AwsCredentials>;
