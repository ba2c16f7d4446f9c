import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import type { Bucket } from './bucket.ts';
import type { Upload } from '../../engine/destination.ts';
import { checkName } from '../condition-check.ts';

/** Removes the empty object that tested the store. Where that is not allowed it stays, and serves the next test. */
export async function removeCheckObject({ connection, settings }: Bucket, { signal }: Upload): Promise<void> {
  const key = checkName(settings.prefix);
  await connection
    .request({ operation: 'DeleteObject', method: 'DELETE', key, headers: {}, signal })
    .catch((error: unknown) => log.debug(`${key} stays in ${settings.bucket}: ${messageOf(error)}`));
}
