import { Fault } from '../../engine/destination.ts';
import type { Bucket } from './bucket.ts';
import { hasStatus } from './errors.ts';

export async function readObject(bucket: Bucket, key: string, signal: AbortSignal): Promise<string | undefined> {
  try {
    const reply = await bucket.connection.request({ operation: 'GetObject', method: 'GET', key, headers: {}, signal });
    return reply.body.toString();
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw explain(error, `read ${key}: allow s3:GetObject and s3:ListBucket`);
  }
}

export async function removeObject(bucket: Bucket, key: string, signal: AbortSignal): Promise<void> {
  try {
    await bucket.connection.request({ operation: 'DeleteObject', method: 'DELETE', key, headers: {}, signal });
  } catch (error) {
    throw explain(error, `remove ${key}: allow s3:DeleteObject`);
  }
}

function explain(cause: unknown, advice: string): unknown {
  return hasStatus(cause, 403) ? new Fault('outage', `May not ${advice}`, { cause, denied: true }) : cause;
}
