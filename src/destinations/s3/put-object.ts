import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { Fault, type Upload } from '../../engine/destination.ts';
import type { Bucket, Proof } from './bucket.ts';
import { type Conditions, IF_ABSENT } from './conditions.ts';
import { confirmByReading, head } from './inspect.ts';
import { hasStatus, Mismatch, Refusal } from './refusal.ts';
import { sendRange } from './send-range.ts';
import { Trial } from './trial.ts';

/** Sends files that fit one request, and learns from the first of them what the store does. */
export class ObjectWriter {
  private readonly trial = new Trial();

  constructor(
    private readonly bucket: Bucket,
    private readonly conditions: Conditions,
  ) {}

  write(upload: Upload): Promise<Proof | 'taken'> {
    const { checksums, conditions } = this.bucket.traits;
    if (checksums !== undefined && (conditions !== undefined || upload.overwrite)) return this.put(upload, false);
    // Those that go ahead before anything is known take every precaution.
    return this.trial.running?.then(() => this.put(upload, false)) ?? this.trial.run(this.put(upload, true));
  }

  private async put(upload: Upload, isFirst: boolean): Promise<Proof | 'taken'> {
    const { traits } = this.bucket;
    const guarded = !upload.overwrite;
    if ((guarded && !traits.conditions) || this.bucket.unconfirmable) {
      const found = await head(this.bucket, upload);
      if (guarded && typeof found === 'object') return 'taken';
      if (guarded && found === 'denied' && !traits.conditions) await this.conditions.requireOnPut(upload);
    }

    const conditional = guarded && traits.conditions !== false;
    const { acceptedAlgorithm } = this.bucket;
    try {
      const outcome = await this.send(upload, conditional ? IF_ABSENT : {});
      if (isFirst && guarded && traits.conditions === undefined) await this.tryCondition(upload);
      return outcome;
    } catch (error) {
      // Our own damaged object must not stay under the file's name.
      if (error instanceof Mismatch) return this.send(upload, conditional ? { 'if-match': `"${error.etag}"` } : {});
      if (!(error instanceof Refusal && error.unsupported)) throw error;
      // Another file may have met the same refusal first, and then no second feature is to blame.
      const learned =
        (conditional && traits.conditions === false) || acceptedAlgorithm !== this.bucket.acceptedAlgorithm;
      if (learned || this.doWithout(error, upload)) return this.put(upload, isFirst);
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
      if (condition === IF_ABSENT) bucket.traits.conditions = true;
      return 'taken';
    }
  }

  /** Sends a file again whose name we saw free. A store that ignores the condition only gets the same bytes twice. */
  private async tryCondition(upload: Upload): Promise<void> {
    try {
      if ((await this.send(upload, IF_ABSENT)) !== 'taken') this.bucket.traits.conditions ??= false;
    } catch (error) {
      if (!upload.signal.aborted && !(error instanceof Fault && error.kind === 'outage')) throw error;
      // The file is delivered all the same, and the next one will try again.
      log.debug(`Could not learn whether the store honours If-None-Match: ${messageOf(error)}`);
    }
  }

  /** Gives up a feature that the store has never shown and may have refused. False if there is none. */
  private doWithout(refusal: Refusal, upload: Upload): boolean {
    const { traits } = this.bucket;
    const blamesChecksum = /checksum/i.test(refusal.message);
    if (!blamesChecksum && !upload.overwrite && traits.conditions === undefined) traits.conditions = false;
    else if (!traits.checksums && !traits.refusesChecksums) traits.refusesChecksums = true;
    else return false;
    return true;
  }
}
