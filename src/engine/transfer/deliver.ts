import { expandPrefix } from '../../config/template.ts';
import type { Egress } from '../context.ts';
import { Fault, type Destination, type Receipt } from '../destination.ts';
import { tagName } from '../disk/names.ts';
import type { OpenFile } from '../disk/open-file.ts';
import type { Delivery } from '../queue/record.ts';
import { publicPath } from '../source.ts';
import type { Attempt } from './attempt.ts';
import { withLocation } from './location-lock.ts';

const NAMES_BESIDE = 9;

type Outcome = Receipt | 'different' | 'unknown';

/** Whether an earlier delivery is the whole of this content. A remount or a chmod leads here. */
export async function isDelivered(attempt: Attempt, destination: Destination, earlier: Delivery): Promise<boolean> {
  const { file, record } = attempt;
  if (earlier.size !== file.size || earlier.mtimeMs !== file.mtimeMs) return false;
  if (!(await startsWith(file, earlier))) return false;
  // A job needs a checksum, so for once our record does not stand where we may not look.
  if (record.claim && earlier.unproven) return typeof (await compareWith(attempt, destination, earlier)) === 'object';
  return !record.audit || (await stillHolds(attempt, destination, earlier));
}

/** Gets the content to the destination without overwriting other data. The name it took is left in `attempt`. */
export async function deliver(
  attempt: Attempt,
  { settings, destination }: Egress,
  earlier?: Delivery,
): Promise<Receipt> {
  const { file } = attempt;
  const grew = earlier && (await hasGrown(attempt, destination, earlier));
  const name = grew ? earlier.name : expandPrefix(settings.prefix, file.mtimeMs) + publicPath(attempt.record.path);

  const resumedName = attempt.saved?.name ?? name;
  const resumedBeside = resumedName === name ? -1 : (await namesBeside(name, file)).indexOf(resumedName);
  if (resumedBeside < 0) {
    const result = await sendAs(attempt, destination, name, grew || settings.onExisting === 'overwrite');
    if (typeof result !== 'string') return result;
    if (settings.onExisting === 'fail') throw taken(destination, name, 'and onExisting is "fail"');
  }
  return deliverBeside(attempt, destination, name, Math.max(0, resumedBeside));
}

async function hasGrown(attempt: Attempt, destination: Destination, earlier: Delivery): Promise<boolean> {
  const { file } = attempt;
  return earlier.size < file.size && (await startsWith(file, earlier)) && stillHolds(attempt, destination, earlier);
}

async function deliverBeside(attempt: Attempt, destination: Destination, name: string, from: number): Promise<Receipt> {
  for (const beside of (await namesBeside(name, attempt.file)).slice(from)) {
    let result = await sendAs(attempt, destination, beside, false);
    // That name holds the content's own checksum, so what is there is ours. Sending it again is the only proof left.
    if (result === 'unknown') result = await sendAs(attempt, destination, beside, true);
    if (typeof result !== 'string') return result;
  }
  throw taken(destination, name, 'and so does every name beside it');
}

function sendAs(attempt: Attempt, destination: Destination, name: string, overwrite: boolean): Promise<Outcome> {
  attempt.aim(name, overwrite);
  // Buckets of one name at two servers share their locations.
  const server = /^\w+:\/\/[^/]*/.exec(destination.address)?.[0] ?? '';
  return withLocation(`${server} ${destination.locate(name)}`, attempt, () =>
    destination.send(attempt).then((result) => (result === 'taken' ? compareTaken(attempt, destination) : result)),
  );
}

async function compareTaken(attempt: Attempt, destination: Destination): Promise<Outcome> {
  const comparison = await destination.compare(attempt);
  if (attempt.saved) attempt.store(undefined);
  return comparison;
}

/** Someone else may have replaced or removed a delivery since. Where we may not look, our record stands. */
async function stillHolds(attempt: Attempt, destination: Destination, earlier: Delivery): Promise<boolean> {
  return (await compareWith(attempt, destination, earlier)) !== 'different';
}

async function compareWith(attempt: Attempt, destination: Destination, { name, size }: Delivery): Promise<Outcome> {
  attempt.name = name;
  attempt.content = attempt.file.head(size);
  try {
    return await destination.compare(attempt);
  } finally {
    attempt.content = attempt.file;
  }
}

async function startsWith(content: OpenFile, { size, crc }: Delivery): Promise<boolean> {
  return crc === (await content.crc32c({ start: 0, end: size }));
}

/**
 * `a.csv` becomes `a.20270101T103500Z-3f2a9c1b7d4e.csv`, the same each time for the same version. Numbered ones
 * follow, since even that name can hold other bytes: a copy that the store damaged just before a crash.
 */
async function namesBeside(name: string, content: OpenFile): Promise<string[]> {
  const time = new Date(content.mtimeMs).toISOString().replace(/[-:]|\.\d+/g, '');
  const tag = `${time}-${(await content.digest('sha256')).toString('hex', 0, 6)}`;
  return Array.from({ length: NAMES_BESIDE }, (_, index) => tagName(name, index ? `${tag}-${index + 1}` : tag));
}

function taken(destination: Destination, name: string, why: string): Fault {
  return new Fault('permanent', `${destination.locate(name)} exists already, ${why}`);
}
