import { statfsSync } from 'node:fs';
import { osPath } from './byte-names.ts';

/** By their statfs type. */
const LOCAL_TYPES = new Set(
  Object.values({
    bcachefs: 0xca451a4e,
    btrfs: 0x9123683e,
    exfat: 0x2011bab0,
    ext: 0xef53,
    f2fs: 0xf2f52010,
    jffs2: 0x72b6,
    ntfs3: 0x7366746e,
    overlay: 0x794c7630,
    ramfs: 0x858458f6,
    tmpfs: 0x01021994,
    ubifs: 0x24051905,
    vfat: 0x4d44,
    xfs: 0x58465342,
    zfs: 0x2fc12fc1,
  }),
);

/** A local file system cannot hang on a peer, stamps files by our own clock, and has all its writers in our kernel. */
export function isLocalType(statfsType: number): boolean {
  return LOCAL_TYPES.has(statfsType);
}

export function isLocal(path: string): boolean {
  return isLocalType(statfsSync(osPath(path)).type);
}
