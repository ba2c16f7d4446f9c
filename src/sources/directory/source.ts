import { ignoreMissing } from '../../common/errors.ts';
import type { IngressSettings } from '../../config/settings.ts';
import type { Catalogue, Intake, Source, Suspect } from '../../engine/source.ts';
import { Discovery, type Place } from './discovery.ts';
import { Markers } from './markers.ts';
import { heldOpen } from './open-writers.ts';

/** How often an instance that only serves requests forgets the files that have gone. */
const SWEEP_MS = 3600_000;
const NOTHING_FOUND = { durationMs: 0, seen: 0, notReady: 0, skipped: {}, examples: [], errors: [] };

/** The ready files of a directory. Watch events are hints and scans are the truth. */
export class DirectorySource implements Source {
  readonly root: string;
  /** Absent while stopped, and where no file is ready until it is requested. */
  private discovery: Discovery | undefined;
  private readonly onRequest: boolean;
  private sweeps: NodeJS.Timeout | undefined;
  private listing: Catalogue | undefined;

  constructor(
    private readonly ingress: IngressSettings,
    private readonly place: Place,
    private readonly intake: Intake,
  ) {
    this.root = place.root;
    this.onRequest = ingress.readiness.strategy === 'request';
    if (!this.onRequest) this.discovery = new Discovery(ingress, place, intake);
  }

  get settling(): boolean {
    return this.discovery?.settling ?? false;
  }

  get local(): boolean {
    return this.discovery?.local ?? false;
  }

  watch(): void {
    if (this.onRequest) this.sweeps ??= setInterval(() => void this.scan(), SWEEP_MS);
    else (this.discovery ??= new Discovery(this.ingress, this.place, this.intake)).watch();
  }

  async stop(): Promise<void> {
    const { discovery } = this;
    clearInterval(this.sweeps);
    this.discovery = this.sweeps = undefined;
    await discovery?.stop();
  }

  async scan(): Promise<void> {
    if (this.sweeps) this.intake.scanned(NOTHING_FOUND);
    await this.discovery?.scan();
  }

  async catalogue(): Promise<Catalogue> {
    return (this.listing ??= new (await import('./catalogue.ts')).DirectoryCatalogue(this.ingress, this.place));
  }

  recheck(path: string): void {
    this.discovery?.hint(path);
  }

  beingWritten<File extends Suspect>(files: readonly File[]): Promise<Set<File>> {
    return heldOpen(this.root, files);
  }

  removed(path: string): Promise<void> | undefined {
    const { readiness } = this.ingress;
    if (readiness.strategy !== 'marker') return undefined;
    return new Markers(this.root, readiness.suffix).remove(path).catch(ignoreMissing);
  }
}
