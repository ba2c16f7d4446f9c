import type { Stats } from 'node:fs';
import { uptime } from 'node:os';
import type { InstanceContext } from '../context.ts';
import type { FileRecord, Hold } from '../queue/record.ts';
import { lastWrite, type Version } from '../version.ts';

/** A box without a clock battery starts in 1970 or 2000. */
const CLOCK_UNSET_BEFORE = Date.UTC(2001, 0);

/** Why a source that could otherwise leave must stay for now, if it must. `at` is where the file is. */
export function holdOn(context: InstanceContext, record: FileRecord, at: string, stats: Stats): Hold | undefined {
  if (context.sharing.isWanted(record)) return 'otherInstance';
  const writing = context.source.writing(at, stats);
  if (writing === 'open') return 'open';
  if (writing === 'closed' || graceLeft(record.version, context.settings.completion.writerGrace) <= 0) return undefined;
  if (writing === 'suspected') return 'open';
  return context.space.low ? undefined : 'unseenWriter';
}

/** Milliseconds until a writer that cannot be seen is taken to have finished. */
export function graceLeft(version: Version, graceMs: number): number {
  // A time from an unset clock says nothing, but nobody has had the file open for longer than the machine has been up.
  const age = version.ctimeMs < CLOCK_UNSET_BEFORE ? uptime() * 1000 : Date.now() - lastWrite(version);
  return graceMs - Math.max(0, age);
}
