import { publicPath, type Sample, type ScanReport, type SkipReason } from '../../engine/source.ts';

const MAX_EXAMPLES = 5;
const MAX_ERRORS = 10;
const MAX_PASSED_OVER = 100;

/** What one walk met. Its size does not depend on the tree's. */
export class Survey {
  /** Epoch ms. */
  readonly foundAt = Date.now();
  private readonly begunAt = performance.now();
  entries = 0;
  /** Directories that were read, counting the one where the walk began. */
  directories = 0;
  allLocal = true;
  seen = 0;
  notReady = 0;
  unmarked: Sample | undefined;
  /** The first directories that were not entered, which need no watching either. */
  readonly passedOver: string[] = [];
  private readonly skipped: Partial<Record<SkipReason, number>> = {};
  private readonly examples: ScanReport['examples'][number][] = [];
  private readonly errors: ScanReport['errors'][number][] = [];

  skip(path: string, reason: SkipReason): void {
    const count = (this.skipped[reason] = (this.skipped[reason] ?? 0) + 1);
    if (reason !== 'filtered' && count <= MAX_EXAMPLES) this.examples.push({ path: publicPath(path), reason });
  }

  passOver(directory: string, reason: SkipReason): void {
    this.skip(directory, reason);
    if (this.passedOver.length < MAX_PASSED_OVER) this.passedOver.push(directory);
  }

  fail(absolutePath: string, error: unknown): void {
    if (this.errors.length < MAX_ERRORS) this.errors.push({ path: absolutePath, error });
  }

  report(): ScanReport {
    const { seen, notReady, unmarked, skipped, examples, errors } = this;
    return { durationMs: performance.now() - this.begunAt, seen, notReady, unmarked, skipped, examples, errors };
  }
}
