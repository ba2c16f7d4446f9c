import { onAbort } from '../../common/wait.ts';
import type { Upload } from '../../engine/destination.ts';
import { cannotProtect, ConditionCheck } from '../condition-check.ts';
import type { Bucket } from './bucket.ts';
import { hasStatus, notFromS3 } from './errors.ts';
import { sendRange } from './send-range.ts';

export const IF_ABSENT = { 'if-none-match': '*' };
const LOOKING = 's3:GetObject and s3:ListBucket';
const NOTHING = { range: { start: 0, end: 0 }, algorithm: undefined };
const GRACE_MS = 2000;

/** Whether If-None-Match alone guards earlier objects. Some stores honour it on PutObject only. */
export class Conditions {
  private readonly onPut: ConditionCheck;
  private readonly onComplete: ConditionCheck;
  /** The multipart upload of the last check, until it is completed or aborted. */
  private openUploadId: string | undefined;

  constructor(private readonly bucket: Bucket) {
    this.onPut = this.checkOf((empty) => this.putEmpty(empty));
    this.onComplete = this.checkOf((empty) => withGrace(empty.signal, (grace) => this.completeEmpty(empty, grace)));
  }

  async requireOnPut(upload: Upload): Promise<void> {
    const { capabilities } = this.bucket;
    if (capabilities.conditions === false || !(await this.onPut.passes(upload))) throw cannotProtect('outage', LOOKING);
    capabilities.conditions = true;
  }

  /** Fails only this file, since files that need no multipart upload may still be safe to send. */
  async requireOnComplete(upload: Upload): Promise<void> {
    if (!this.bucket.amazon && !(await this.onComplete.passes(upload))) throw cannotProtect('file', LOOKING);
  }

  private checkOf(write: (empty: Upload) => Promise<void>): ConditionCheck {
    const isTaken = (error: unknown): boolean => hasStatus(error, 412);
    return new ConditionCheck(this.bucket.settings.prefix, (empty) => write(empty).catch(ignoreUnsupported), isTaken);
  }

  private async putEmpty(empty: Upload): Promise<void> {
    const headers = { ...IF_ABSENT, ...this.bucket.objectHeaders };
    await sendRange(this.bucket, empty, { ...NOTHING, operation: 'PutObject', headers });
  }

  /** No checkpoint records this upload, so opening and aborting it go on under `grace` after a stop. */
  private async completeEmpty(empty: Upload, grace: AbortSignal): Promise<void> {
    const { bucket } = this;
    const { MultipartCalls } = await import('./sdk.ts');
    const calls = new MultipartCalls(bucket.connection, empty.name, grace);
    // A dropout during the last check may have left its upload open.
    if (this.openUploadId) await calls.abort(this.openUploadId);
    const UploadId = (this.openUploadId = (await calls.create({}, bucket.objectHeaders)).UploadId);
    if (!UploadId) throw notFromS3('CreateMultipartUpload');
    try {
      const query = `partNumber=1&uploadId=${encodeURIComponent(UploadId)}`;
      const { etag } = await sendRange(bucket, empty, { ...NOTHING, operation: 'UploadPart', query });
      const Parts = [{ PartNumber: 1, ETag: `"${etag}"` }];
      await calls.complete({ UploadId, MultipartUpload: { Parts }, IfNoneMatch: '*' });
      this.openUploadId = undefined;
    } catch (error) {
      await calls.abort(UploadId);
      this.openUploadId = undefined;
      throw error;
    }
  }
}

/** A store that does not implement the condition fails the check, like one that ignores it. */
function ignoreUnsupported(error: unknown): void {
  if (!hasStatus(error, 501)) throw error;
}

/** Runs `work` with a signal that aborts a little later than `signal`. */
async function withGrace(signal: AbortSignal, work: (grace: AbortSignal) => Promise<void>): Promise<void> {
  signal.throwIfAborted();
  const grace = new AbortController();
  const stopListening = onAbort(signal, () => setTimeout(() => grace.abort(signal.reason), GRACE_MS).unref());
  await work(grace.signal).finally(stopListening);
}
