import type { Egress, InstanceContext } from '../context.ts';
import { crcText } from '../crc32c.ts';
import type { Receipt, Upload } from '../destination.ts';
import { namesOf, type Confirmation } from '../events.ts';
import { publicPath } from '../source.ts';
import type { Attempt } from './attempt.ts';
import { deliver, isDelivered } from './deliver.ts';

/** The path of one file to one destination: open it, deliver it, record the proof. Tells whether bytes were sent. */
export async function transfer(
  { queue, emit, counters }: InstanceContext,
  egress: Egress,
  attempt: Attempt,
): Promise<boolean> {
  const { record } = attempt;
  const { size, mtimeMs } = record.version;
  const subject = { path: publicPath(record.path), size, ...namesOf(egress.settings) };
  const earlier = record.legs[egress.key]?.delivery;

  const content = await attempt.open();
  try {
    if (earlier && (await isDelivered(attempt, egress.destination, earlier))) {
      content.assertUnchanged();
      queue.delivered(record, egress.key, record.claim ? { ...earlier, unproven: undefined } : earlier, false);
      return false;
    }

    attempt.counters.begin(attempt);
    const firstTry = attempt.number === 1 && !attempt.saved;
    if (firstTry && egress.key === queue.records.destinations[0]) counters.schedule.filesReleased++;
    emit({ type: 'replication-started', context: { ...subject, attempt: attempt.number } });
    const receipt = await deliver(attempt, egress, earlier);
    const crc = await content.crc32c();
    const delivery = { name: attempt.name, size, mtimeMs, crc };
    const confirmation = confirmationOf(receipt, attempt.verify, crc);
    const proven = confirmation.confirmedBy === 'checksum';
    // A change from here on is caught before the source is removed.
    queue.delivered(record, egress.key, proven ? delivery : { ...delivery, unproven: true }, true);

    const { location } = receipt;
    attempt.counters.succeed(attempt, size);
    emit({ type: 'replication-completed', context: { ...subject, bytes: size, location, ...confirmation } });
    return true;
  } finally {
    content.close();
  }
}

/** A receipt that names no checksum vouches for no more than `verify` asked of the destination. */
function confirmationOf({ checksum }: Receipt, verify: Upload['verify'], crc: number): Confirmation {
  if (checksum === undefined && verify !== 'checksum') return { confirmedBy: verify };
  return { confirmedBy: 'checksum', checksum: checksum ?? crcText(crc) };
}
