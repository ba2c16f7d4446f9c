import { undatedPart } from '../config/template.ts';
import type { Emit } from '../engine/events.ts';
import type { Instance } from '../engine/instance.ts';
import { describeSkipped, formatBytes, formatDuration, plural } from './format.ts';

/** Below this, the time went on starting up and on waiting for files to settle, so a rate would say nothing. */
const RATE_FROM_BYTES = 10_000_000;

/** What a single pass did. */
export class Summary {
  private files = 0;
  private bytes = 0;

  readonly count: Emit = ({ type, context }) => {
    if (type !== 'replication-completed') return;
    this.files++;
    this.bytes += context.bytes;
  };

  lines(instances: readonly Instance[]): string[] {
    if (instances.length === 0) return [];
    const seconds = process.uptime();
    const rate = this.bytes >= RATE_FROM_BYTES ? `, ${formatBytes(this.bytes / seconds)}/s` : '';
    const noun = instances.some(({ lanes }) => lanes.length > 1) ? 'upload' : 'file';
    const places = [...new Set(instances.flatMap(placesOf))].join(', ');
    const amount = `${plural(this.files, noun)} (${formatBytes(this.bytes)})`;
    const sent = `Sent ${amount} to ${places} in ${formatDuration(seconds)}${rate}`;
    return [sent, ...instances.flatMap(skippedLines)];
  }
}

function placesOf({ lanes }: Instance): string[] {
  return lanes.map(({ egress: { destination, settings } }) => destination.locate(undatedPart(settings.prefix)));
}

function skippedLines({ intake: { lastScan }, settings: { ingress } }: Instance): string[] {
  // Whoever picked files by name does not care what else is there.
  if (!lastScan || (!ingress.recursive && ingress.include.length > 0)) return [];
  return describeSkipped(lastScan).map((skipped) => `Skipped ${skipped}`);
}
