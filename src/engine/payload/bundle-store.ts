import { instanceTable } from '../../store/keys.ts';
import type { Store } from '../../store/store.ts';
import type { Table } from '../../store/table.ts';
import { UNTRIED, type PendingLeg } from '../queue/leg.ts';
import type { Queue } from '../queue/queue.ts';
import type { Compression, FormatName } from './packing.ts';

/** One version of a file, in a bundle or on its way to one. */
export interface Member {
  readonly path: string;
  readonly size: number;
  readonly mtimeMs: number;
  /** Its name in the bundle, if that has to differ from its own. */
  readonly alias?: string;
}

/** What it takes to build a bundle again. It is on disk before any of the bundle is sent. */
export interface Manifest {
  /** Below the destination's prefix. */
  readonly name: string;
  readonly format: FormatName;
  readonly compression: Compression;
  /** Of the first member that it ever had. It decides the date in the prefix. */
  readonly mtimeMs: number;
  readonly queuedAt: number;
  readonly members: readonly Member[];
}

export interface Bundle {
  readonly id: string;
  manifest: Manifest;
  leg: PendingLeg;
  /** Its manifest has been stored, so it may have reached the destination. */
  sealed: boolean;
}

/** An instance's bundles that are not confirmed yet. A manifest is large and a leg changes often, so they lie apart. */
export class BundleStore {
  private readonly manifests: Table<Manifest>;
  private readonly legs: Table<PendingLeg>;

  constructor(store: Store, instance: string) {
    this.manifests = instanceTable(store, instance, 'bundles');
    this.legs = instanceTable(store, instance, 'bundleLegs');
  }

  /** A bundle's id starts with the key of its destination. */
  async load(wanted: (destination: string) => boolean): Promise<Bundle[]> {
    const bundles: Bundle[] = [];
    await this.manifests.walk((manifest, id) => {
      if (wanted(destinationOf(id))) bundles.push({ id, manifest, leg: this.legs.get(id) ?? UNTRIED, sealed: true });
    });
    return bundles;
  }

  putManifest({ id, manifest }: Bundle): void {
    this.manifests.put(id, manifest);
  }

  putLeg({ id, leg }: Bundle): void {
    this.legs.put(id, leg);
  }

  remove({ id }: Bundle): void {
    this.manifests.remove(id);
    this.legs.remove(id);
  }

  /** Forgets the bundles for all destinations but these, and abandons their uploads. */
  async keepOnly(destinations: readonly string[], queue: Queue): Promise<void> {
    for (const bundle of await this.load((destination) => !destinations.includes(destination))) {
      if (bundle.leg.checkpoint) queue.abandon(destinationOf(bundle.id), bundle.leg.checkpoint);
      this.remove(bundle);
    }
  }
}

function destinationOf(id: string): string {
  return id.slice(0, id.indexOf('/'));
}
