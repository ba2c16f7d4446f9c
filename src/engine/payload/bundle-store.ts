import { instanceTable } from '../../store/keys.ts';
import type { Store } from '../../store/store.ts';
import type { Table } from '../../store/table.ts';
import { UNTRIED, type PendingLeg } from '../queue/leg.ts';
import type { Queue } from '../queue/queue.ts';
import type { Compression, FormatName } from './packing.ts';
import type { Seal } from './seal.ts';

/** One version of a file, in a bundle or on its way to one. */
export interface Member {
  readonly path: string;
  readonly size: number;
  readonly mtimeMs: number;
}

/** A member that has been read. */
export interface SealedMember extends Member {
  readonly crc: number;
  /** So many of its first bytes are in earlier bundles. */
  readonly sentBytes?: number;
  /** Its name in the bundle, if that has to differ from its own. */
  readonly alias?: string;
}

/** What it takes to build a bundle again. It is sealed and on disk before any of the bundle is sent. */
export type Manifest = BundleFacts &
  (
    | { readonly seal?: undefined; readonly members: readonly Member[] }
    | { readonly seal: Seal; readonly members: readonly SealedMember[] }
  );

interface BundleFacts {
  /** Below the destination's prefix. */
  readonly name: string;
  readonly format: FormatName;
  readonly compression: Compression;
  /** Of the first member that it ever had. It decides the date in the prefix. */
  readonly mtimeMs: number;
  readonly queuedAt: number;
}

export interface Bundle {
  readonly id: string;
  manifest: Manifest;
  leg: PendingLeg;
  /** How often the link has cut it on its way, since the process started. */
  cuts?: number;
}

/** An instance's bundles that are not confirmed yet. A manifest is large and a leg changes often, so they lie apart. */
export class BundleStore {
  private readonly manifests: Table<Manifest>;
  private readonly legs: Table<PendingLeg>;

  constructor(
    private readonly store: Store,
    private readonly instance: string,
  ) {
    this.manifests = instanceTable(store, instance, 'bundles');
    this.legs = instanceTable(store, instance, 'bundleLegs');
  }

  /** A bundle's id starts with the key of its destination. */
  async load(wanted: (destination: string) => boolean): Promise<Bundle[]> {
    const bundles: Bundle[] = [];
    await this.manifests.walk((manifest, id) => {
      if (wanted(destinationOf(id))) bundles.push({ id, manifest, leg: this.legs.get(id) ?? UNTRIED });
    });
    return bundles;
  }

  namesAt(destination: string): Table<number[]> {
    return instanceTable(this.store, this.instance, 'bundledNames', destination);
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
    const names = instanceTable(this.store, this.instance, 'bundledNames');
    await names.walk((_, key) => destinations.includes(destinationOf(key)) || names.remove(key));
  }
}

function destinationOf(id: string): string {
  return id.slice(0, id.indexOf('/'));
}
