/** The path of one payload to one destination: open it, choose its name, send it, and record the proof. */
import { expandPrefix } from '../../config/template.ts';
import { crcText } from '../crc32c.ts';
import { Fault, type Destination, type Receipt, type Upload } from '../destination.ts';
import { tagName } from '../../fs/names.ts';
import { namesOf, type Confirmation } from '../events.ts';
import type { Body } from '../payload/payload.ts';
import type { Delivery } from '../queue/leg.ts';
import type { Attempt, AttemptHost } from './attempt.ts';
import { withLocation } from './location-lock.ts';

const NAMES_BESIDE = 9;

type Outcome = Receipt | 'different' | 'unknown';

/** Tells whether bytes were sent. They are not if the destination has them from us already. */
export async function deliver(attempt: Attempt, host: AttemptHost): Promise<boolean> {
  const { egress, counters, emit } = host;
  const { payload } = attempt;
  const earlier = payload.leg.delivery;
  const body = await attempt.open();
  try {
    if (earlier && (await isDelivered(attempt, egress.destination, earlier))) {
      body.assertUnchanged();
      const delivery = payload.requested ? { ...earlier, unproven: undefined } : earlier;
      payload.record({ type: 'delivered', delivery, sent: false });
      return false;
    }

    const { size, mtimeMs } = body;
    const subject = { path: payload.name, size, ...namesOf(egress.settings) };
    counters.begin(attempt);
    emit({ type: 'replication-started', context: { ...subject, attempt: attempt.number } });
    const receipt = await send(attempt, host, earlier);
    const crc = await body.crc32c();
    const confirmation = confirmationOf(receipt, attempt.verify, crc);
    const delivery = { name: attempt.name, size, mtimeMs, crc };
    const proven = confirmation.confirmedBy === 'checksum';
    // A change from here on is caught before the source is removed.
    payload.record({ type: 'delivered', delivery: proven ? delivery : { ...delivery, unproven: true }, sent: true });

    counters.succeed(attempt, size);
    const { location } = receipt;
    emit({ type: 'replication-completed', context: { ...subject, bytes: size, location, ...confirmation } });
    return true;
  } finally {
    body.close();
  }
}

/** A receipt that names no checksum vouches for no more than `verify` asked of the destination. */
function confirmationOf({ checksum }: Receipt, verify: Upload['verify'], crc: number): Confirmation {
  if (checksum === undefined && verify !== 'checksum') return { confirmedBy: verify };
  return { confirmedBy: 'checksum', checksum: checksum ?? crcText(crc) };
}

/** Whether an earlier delivery is the whole of this content. A remount or a chmod leads here. */
async function isDelivered(attempt: Attempt, destination: Destination, earlier: Delivery): Promise<boolean> {
  const { content, payload } = attempt;
  if (earlier.size !== content.size || earlier.mtimeMs !== content.mtimeMs) return false;
  if (!(await startsWith(content, earlier))) return false;
  // A job needs a checksum, so for once our record does not stand where we may not look.
  if (payload.requested && earlier.unproven) return typeof (await compare(attempt, destination, earlier)) === 'object';
  return !payload.audit || (await stillHolds(attempt, destination, earlier));
}

/** Gets the content to the destination without overwriting other data. The name it took is left in `attempt`. */
async function send(attempt: Attempt, { egress, takenNames }: AttemptHost, earlier?: Delivery): Promise<Receipt> {
  const { settings, destination } = egress;
  const { content, payload } = attempt;
  const grew = earlier && (await hasGrown(attempt, destination, earlier));
  const name = grew ? earlier.name : expandPrefix(settings.prefix, content.mtimeMs) + payload.name;

  const resumedName = attempt.saved?.name ?? name;
  const resumedBeside = resumedName === name ? -1 : (await namesBeside(name, content)).indexOf(resumedName);
  // An earlier attempt may have put this very content under the name, so only a first one skips it.
  const knownTaken = !grew && attempt.number === 1 && !attempt.saved && takenNames.has(name);
  if (resumedBeside < 0 && !knownTaken) {
    const result = await sendAs(attempt, destination, name, grew || settings.onExisting === 'overwrite');
    if (typeof result !== 'string') return result;
    if (settings.onExisting === 'fail') throw taken(destination, name, 'and onExisting is "fail"');
    takenNames.add(name);
  }
  return sendBeside(attempt, destination, name, Math.max(0, resumedBeside));
}

async function hasGrown(attempt: Attempt, destination: Destination, earlier: Delivery): Promise<boolean> {
  const { content } = attempt;
  if (earlier.size >= content.size || !(await startsWith(content, earlier))) return false;
  return stillHolds(attempt, destination, earlier);
}

async function sendBeside(attempt: Attempt, destination: Destination, name: string, from: number): Promise<Receipt> {
  for (const beside of (await namesBeside(name, attempt.content)).slice(from)) {
    let result = await sendAs(attempt, destination, beside, false);
    // That name holds the content's own checksum, so what is there is ours. Sending it again is the only proof left.
    if (result === 'unknown') result = await sendAs(attempt, destination, beside, true);
    if (typeof result !== 'string') return result;
  }
  throw taken(destination, name, 'and so does every name beside it');
}

function sendAs(attempt: Attempt, destination: Destination, name: string, overwrite: boolean): Promise<Outcome> {
  attempt.aim(name, overwrite);
  // Buckets of one name at two servers have the same locations.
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
  return (await compare(attempt, destination, earlier)) !== 'different';
}

function compare(attempt: Attempt, destination: Destination, { name, size }: Delivery): Promise<Outcome> {
  return destination.compare(attempt.about(name, attempt.content.head(size)));
}

async function startsWith(body: Body, { size, crc }: Delivery): Promise<boolean> {
  return crc === (await body.crc32c({ start: 0, end: size }));
}

/**
 * `a.csv` becomes `a.20270101T103500Z-3f2a9c1b7d4e.csv`, the same each time for the same version. Numbered ones
 * follow, since even that name can hold other bytes: a copy that the store damaged just before a crash.
 */
async function namesBeside(name: string, body: Body): Promise<string[]> {
  const time = new Date(body.mtimeMs).toISOString().replace(/[-:]|\.\d+/g, '');
  const tag = `${time}-${(await body.digest('sha256')).toString('hex', 0, 6)}`;
  return Array.from({ length: NAMES_BESIDE }, (_, index) => tagName(name, index ? `${tag}-${index + 1}` : tag));
}

function taken(destination: Destination, name: string, why: string): Fault {
  return new Fault('permanent', `${destination.locate(name)} exists already, ${why}`);
}
