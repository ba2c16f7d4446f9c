import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { Fault, type Upload } from '../../engine/destination.ts';
import { Trial, type Bucket, type Proof } from './bucket.ts';
import { type Conditions, IF_ABSENT } from './conditions.ts';
import { confirmByReading, head } from './inspect.ts';
import { hasStatus, Mismatch, S3Error } from './errors.ts';
import { sendRange } from './send-range.ts';

/** Sends files that fit one request, and learns from the first of them what the store does. */
export class ObjectWriter {
  private readonly trial = new Trial();

  constructor(
    private readonly bucket: Bucket,
    private readonly conditions: Conditions,
  ) {}

  write(upload: Upload): Promise<Proof | 'taken'> {
    const { checksums, conditions } = this.bucket.capabilities;
    if (checksums !== undefined && (conditions !== undefined || upload.overwrite)) return this.put(upload, false);
    // Uploads that stop waiting before the trial ends look the name up first, and send an MD5 too.
    return this.trial.running?.then(() => this.put(upload, false)) ?? this.trial.run(this.put(upload, true));
  }

  private async put(upload: Upload, isFirst: boolean): Promise<Proof | 'taken'> {
    const { capabilities } = this.bucket;
    const guarded = !upload.overwrite;
    if ((guarded && !capabilities.conditions) || this.bucket.unconfirmable) {
      const found = await head(this.bucket, upload);
      if (guarded && typeof found === 'object') return 'taken';
      if (guarded && found === 'denied' && !capabilities.conditions) await this.conditions.requireOnPut(upload);
    }

    const conditional = guarded && capabilities.conditions !== false;
    const { acceptedAlgorithm } = this.bucket;
    try {
      const outcome = await this.send(upload, conditional ? IF_ABSENT : {});
      if (isFirst && guarded && capabilities.conditions === undefined) await this.tryCondition(upload);
      return outcome;
    } catch (error) {
      // Our own damaged object must not stay under the file's name.
      if (error instanceof Mismatch) return this.send(upload, conditional ? { 'if-match': `"${error.etag}"` } : {});
      if (!(error instanceof S3Error && error.unsupported)) throw error;
      // A concurrent upload may have disabled the feature already, and then no other must be disabled.
      const learned =
        (conditional && capabilities.conditions === false) || acceptedAlgorithm !== this.bucket.acceptedAlgorithm;
      if (learned || this.disableFeature(error, upload)) return this.put(upload, isFirst);
      throw error;
    }
  }

  private async send(upload: Upload, condition: Record<string, string>): Promise<Proof | 'taken'> {
    const { bucket } = this;
    try {
      const { etag, proof } = await sendRange(bucket, upload, {
        operation: 'PutObject',
        range: { start: 0, end: upload.content.size },
        headers: Object.assign({}, condition, bucket.objectHeaders),
        algorithm: bucket.acceptedAlgorithm,
      });
      return proof ?? (await confirmByReading(bucket, upload, etag));
    } catch (error) {
      if (!hasStatus(error, 412)) throw error;
      if (condition === IF_ABSENT) bucket.capabilities.conditions = true;
      return 'taken';
    }
  }

  /**
   * Tests If-None-Match by sending the file that we just stored again. A store that ignores it only rewrites the same
   * bytes.
   */
  private async tryCondition(upload: Upload): Promise<void> {
    try {
      if ((await this.send(upload, IF_ABSENT)) !== 'taken') this.bucket.capabilities.conditions ??= false;
    } catch (error) {
      if (!upload.signal.aborted && !(error instanceof Fault && error.kind === 'outage')) throw error;
      // The file is delivered all the same, and the next one will try again.
      log.debug(`Could not learn whether the store honours If-None-Match: ${messageOf(error)}`);
    }
  }

  /** Disables a feature that has never worked on this store and may have caused the error. False if there is none. */
  private disableFeature(refusal: S3Error, upload: Upload): boolean {
    const { capabilities } = this.bucket;
    const blamesChecksum = /checksum/i.test(refusal.message);
    if (!blamesChecksum && !upload.overwrite && capabilities.conditions === undefined) capabilities.conditions = false;
    else if (!capabilities.checksums && !capabilities.refusesChecksums) capabilities.refusesChecksums = true;
    else return false;
    return true;
  }
}
