/** Tells which mount a path is on from the kernel's table, without a call that a share could hold up. */
import { lstatSync, readFileSync, readlinkSync } from 'node:fs';
import { basename, dirname, join, resolve, sep } from 'node:path';
import { isDenied, isMissing } from '../common/errors.ts';
import { osPath } from './byte-names.ts';
import { IS_LINUX } from './libc.ts';
import { Share } from './share.ts';

/** Any other type is taken for a share. */
const LOCAL_TYPES = new Set(
  `bcachefs btrfs erofs exfat ext2 ext3 ext4 f2fs jffs2 msdos ntfs3 overlay squashfs ubifs vfat xfs zfs
   devpts devtmpfs hugetlbfs mqueue nsfs ramfs rootfs tmpfs`.split(/\s+/),
);
const KERNEL_DIRECTORY = /^\/(proc|sys)(\/|$)/;
const TABLE_KEPT_MS = 250;
/** As many as Linux follows. */
const MAX_LINKS = 40;

interface Place {
  /** With its links followed, as far as they are on local disks. */
  readonly path: string;
  readonly mountPoint: string;
}

/** By mount point. A local disk has no Share. */
let mounts = new Map<string, Share | undefined>();
/** By device and mount point, so that a share which is mounted afresh starts afresh. */
let shares = new Map<string, Share>();
/** The mount points of overlayfs. */
const overlays = new Set<string>();
let readAt = -Infinity;
const places = new Map<string, Place>();

/** The share that holds what `path` leads to, if one does. */
export function shareOf(path: string): Share | undefined {
  return hasShares() ? mounts.get(placeOf(path).mountPoint) : undefined;
}

/** As `shareOf`, for a call that does not follow a link at the end of `path`. It costs no system call for each file. */
export function shareOfEntry(path: string): Share | undefined {
  return hasShares() ? mounts.get(entryOf(path).mountPoint) : undefined;
}

/** A local file system cannot hang on a peer, stamps files by our own clock, and has all its writers in our kernel. */
export function isLocal(path: string): boolean {
  return IS_LINUX && !shareOfEntry(path);
}

export function isOnOverlay(path: string): boolean {
  refreshTable();
  return overlays.size > 0 && overlays.has(entryOf(path).mountPoint);
}

export function sharesBelow(directory: string): string[] {
  return hasShares() ? [...mounts].flatMap(([point, share]) => (share && isWithin(directory, point) ? point : [])) : [];
}

/** Reads the table afresh. Empty where the system has none. */
export function mountPoints(): string[] {
  readTable();
  return [...mounts.keys()];
}

/** Unlike `realpath`, this follows a link whose target is missing, and no link that is on a share. */
export function followLinks(path: string): string {
  refreshTable();
  return placeOf(path).path;
}

/** Whether `path` is `directory` or lies below it. */
export function isWithin(directory: string, path: string): boolean {
  return path === directory || path.startsWith(directory.endsWith(sep) ? directory : directory + sep);
}

/** The fields of each line of a table such as fstab, where `\040` stands for a space. */
export function rowsOf(file: string): string[][] {
  const unescape = (escapes: string): string =>
    Buffer.from(escapes.match(/\d+/g)?.map((octal) => parseInt(octal, 8)) ?? []).toString();
  return (ifReadable(() => readFileSync(file, 'utf8')) ?? '')
    .split('\n')
    .filter((line) => /^\s*[^#\s]/.test(line))
    .map((line) => line.match(/[^ \t\r]+/g)?.map((field) => field.replace(/(\\[0-7]{3})+/g, unescape)) ?? []);
}

export function ifReadable<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (isMissing(error) || isDenied(error)) return undefined;
    throw error;
  }
}

function hasShares(): boolean {
  refreshTable();
  return shares.size > 0;
}

function refreshTable(): void {
  if (performance.now() - readAt <= TABLE_KEPT_MS) return;
  try {
    readTable();
  } catch (error) {
    // Out of descriptors, say. The last table serves until the next try.
    if (mounts.size === 0) throw error;
  }
}

function readTable(): void {
  const rows = rowsOf('/proc/self/mountinfo');
  const known = shares;
  [mounts, shares, readAt] = [new Map<string, Share | undefined>(), new Map<string, Share>(), performance.now()];
  places.clear();
  overlays.clear();
  // Of two mounts at one point, the later hides the earlier.
  for (const [, , device = '', , point = '', ...rest] of rows) {
    const type = rest[rest.indexOf('-') + 1] ?? '';
    const local = LOCAL_TYPES.has(type) || KERNEL_DIRECTORY.test(point);
    const share = local ? undefined : (known.get(device + point) ?? new Share(point));
    if (share) shares.set(device + point, share);
    mounts.set(point, share);
    if (type === 'overlay') overlays.add(point);
    else overlays.delete(point);
  }
}

function placeOf(path: string, links = 0): Place {
  let place = places.get(path);
  if (place) return place;
  place = entryOf(path, links);
  const target = mounts.get(place.mountPoint) || links >= MAX_LINKS ? undefined : targetOf(place.path);
  if (target !== undefined) place = placeOf(resolve(dirname(place.path), target), links + 1);
  places.set(path, place);
  return place;
}

function entryOf(path: string, links = 0): Place {
  if (path === sep) return { path, mountPoint: sep };
  if (!path.startsWith(sep)) return entryOf(resolve(path), links);
  const parent = placeOf(dirname(path), links);
  const entry = join(parent.path, basename(path));
  return { path: entry, mountPoint: mounts.has(entry) ? entry : parent.mountPoint };
}

function targetOf(path: string): string | undefined {
  try {
    const isLink = lstatSync(osPath(path), { throwIfNoEntry: false })?.isSymbolicLink();
    return isLink ? readlinkSync(osPath(path)) : undefined;
  } catch {
    // It cannot be reached, and whoever uses the path meets the same error.
    return undefined;
  }
}
