/** The mounts that the system is set up to have, which are known before any of them has been seen mounted. */
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { basename, dirname, join, resolve, sep } from 'node:path';
import { isDenied, isMissing } from '../../common/errors.ts';
import { Fault } from '../destination.ts';

const UNITS = '/etc/systemd/system';
/** As many as Linux follows. */
const MAX_LINKS = 40;
const MAX_CHECKED = 1000;

/** The device and inode that each directory had when it passed. Unmounting changes them, even for a bind mount. */
const checked = new Map<string, string>();

export class NotMounted extends Fault {
  constructor(mountPoint: string, directory: string, declaredIn?: string) {
    const origin = declaredIn === undefined ? '' : ` (it is in ${declaredIn})`;
    super('outage', `${mountPoint}, which holds ${directory}, is not mounted${origin}`);
  }
}

/** Throws if a directory, made or not, lies on a mount that fstab or a systemd unit declares and that is not there. */
export function requireDeclaredMounts(directory: string): void {
  const stats = existsSync(directory) ? statSync(directory) : undefined;
  const identity = stats && `${stats.dev}:${stats.ino}`;
  if (identity && checked.get(directory) === identity) return;

  // An automount point counts as mounted: a write there either brings the mount or fails.
  const mounted = column('/proc/self/mountinfo', 4);
  if (mounted.length === 0) return;
  const real = followLinks(directory, []);
  // Any other mount may be a share that hangs.
  const others = mounted.filter((point) => !isWithin(point, real));
  for (const { point, file } of [...fstabMounts(), ...unitMounts()]) {
    const realPoint = followLinks(point, others);
    if (realPoint !== sep && isWithin(realPoint, real) && !mounted.includes(realPoint)) {
      throw new NotMounted(realPoint, directory, file);
    }
  }
  if (checked.size >= MAX_CHECKED) checked.clear();
  if (identity) checked.set(directory, identity);
}

/** Whether `path` is `directory` or lies below it. */
export function isWithin(directory: string, path: string): boolean {
  return path === directory || path.startsWith(directory.endsWith(sep) ? directory : directory + sep);
}

interface Declaration {
  readonly point: string;
  readonly file: string;
}

function fstabMounts(): Declaration[] {
  const file = '/etc/fstab';
  return column(file, 1).flatMap((point) => (point.startsWith(sep) ? [{ point, file }] : []));
}

/** The units that were written or enabled on this device. One with a condition may be left unmounted on purpose. */
function unitMounts(): Declaration[] {
  // The test that sd_booted(3) describes.
  if (!existsSync('/run/systemd/system')) return [];
  const list = (directory: string): string[] =>
    ifReadable(() => readdirSync(directory))?.map((name) => join(directory, name)) ?? [];
  return list(UNITS)
    .flatMap((path) => (/\.(wants|requires)$/.test(path) ? list(path) : [path]))
    .filter((file) => /\.(auto)?mount$/.test(file))
    .flatMap((file) => {
      const unit = textOf(file);
      const point = /^\s*Where\s*=\s*(\/.*?)\s*$/m.exec(unit)?.[1]?.replaceAll('%%', '%');
      return point === undefined || /^\s*Condition\w+\s*=/m.test(unit) ? [] : [{ point, file }];
    });
}

/** One field of each line of a table of mounts, where `\040` stands for a space. */
function column(file: string, index: number): string[] {
  const unescape = (escapes: string): string =>
    Buffer.from(escapes.match(/\d+/g)?.map((octal) => parseInt(octal, 8)) ?? []).toString();
  return textOf(file)
    .split('\n')
    .filter((line) => !/^\s*#/.test(line))
    .flatMap((line) => line.match(/[^ \t\r]+/g)?.[index]?.replace(/(\\[0-7]{3})+/g, unescape) ?? []);
}

/** Unlike `realpath`, this follows a link whose target is missing. It touches nothing within `avoided`. */
function followLinks(path: string, avoided: readonly string[]): string {
  let links = 0;
  const follow = (path: string): string => {
    if (path === sep) return path;
    const here = join(follow(dirname(path)), basename(path));
    const target = avoided.some((point) => isWithin(point, here)) ? undefined : targetOf(here);
    return target === undefined || ++links > MAX_LINKS ? here : follow(resolve(dirname(here), target));
  };
  return follow(resolve(path));
}

function targetOf(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch {
    // It is no link, or cannot be reached: then whoever uses the path meets the same error.
    return undefined;
  }
}

function textOf(file: string): string {
  return ifReadable(() => readFileSync(file, 'utf8')) ?? '';
}

function ifReadable<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (isMissing(error) || isDenied(error)) return undefined;
    throw error;
  }
}
