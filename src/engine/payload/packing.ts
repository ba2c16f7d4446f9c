import type { Codec } from '../../common/codec.ts';
import type { EgressSettings } from '../../config/settings.ts';
import { fitName } from '../../fs/names.ts';
import type { BundleFormat } from './format.ts';

export type Compression = EgressSettings['compression'];
export type FormatName = NonNullable<EgressSettings['bundle']>['format'];

/** How one egress compresses and bundles. */
export interface Packing {
  /** Undefined for a file that goes as it is. */
  codecFor(path: string): Codec | undefined;
  readonly format: BundleFormat | undefined;
}

export const NO_PACKING: Packing = { codecFor: () => undefined, format: undefined };

/** Each part is loaded only if the configuration uses it. */
export async function loadPacking({ compression, bundle }: EgressSettings): Promise<Packing> {
  const [codec, format] = [await loadCodec(compression), bundle && (await loadFormat(bundle.format))];
  if (!codec) return { ...NO_PACKING, format };
  const { isCompressible } = await import('./compressible.ts');
  return { codecFor: (path) => (isCompressible(path) ? codec : undefined), format };
}

/** A name that the extension would make too long for a file system is cut. */
export function compressedName(path: string, { extension }: Codec): string {
  const start = path.lastIndexOf('/') + 1;
  return path.slice(0, start) + fitName('', path.slice(start), extension);
}

export async function loadCodec(compression: Compression): Promise<Codec | undefined> {
  return compression === 'none' ? undefined : (await import('../../common/codec.ts')).codecOf(compression);
}

export async function loadFormat(name: FormatName): Promise<BundleFormat> {
  return name === 'tar' ? (await import('./tar.ts')).tar : (await import('./lines.ts')).lines;
}
