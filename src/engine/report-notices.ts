import { messageOf } from '../common/errors.ts';
import type { SpaceWatch } from './disk/space.ts';
import type { QueueIntake } from './intake.ts';
import { notice, type NoticeReason } from './notices.ts';
import type { Cleanup } from './queue/record.ts';
import { heldIndex, type FileTable } from './queue/file-table.ts';
import type { ScanReport, Source } from './source.ts';
import type { Notice } from './status.ts';

const FULL_BELOW_BYTES = 256 * 1024;
const SKIPS = ['subfolder', 'link', 'special', 'unreadable'] as const;

/** Everything that an instance skips, holds back or has lost. The cost does not grow with the backlog. */
export function reportNotices(
  ingress: string,
  source: Source,
  intake: QueueIntake,
  records: FileTable,
  space: SpaceWatch,
): Notice[] {
  const scan = intake.lastScan;
  const unreachable = scan?.errors.find(({ path }) => path === source.root);
  const ingressFull = (space.freeBytes ?? Infinity) < FULL_BELOW_BYTES;
  return [
    ...(unreachable ? notice('ingressUnreachable', { count: 1, example: ingress }, messageOf(unreachable.error)) : []),
    ...notice('diskFull', { count: Number(ingressFull), example: ingress }),
    ...notice('diskFull', { count: Number(!ingressFull && records.store.shortOfRoom), example: 'the state directory' }),
    ...notice('superseded', intake.lostVersions),
    ...held(records, 'error', 'notRemoved'),
    ...notice('open', source.waiting.open),
    ...notice('changing', source.waiting.changing),
    ...notice('unmarked', scan?.unmarked),
    ...(scan ? skipped(scan) : []),
    ...held(records, 'open', 'stillOpen'),
    ...held(records, 'unseenWriter', 'unseenWriter'),
    ...held(records, 'otherInstance', 'otherInstance'),
  ];
}

function skipped({ skipped: counts, examples }: ScanReport): Notice[] {
  return SKIPS.flatMap((reason) => {
    const example = examples.find((found) => found.reason === reason)?.path ?? '';
    return notice(reason, { count: counts[reason] ?? 0, example });
  });
}

function held(records: FileTable, cause: NonNullable<Cleanup['cause']>, reason: NoticeReason): Notice[] {
  const count = records.totals.count(cause);
  const [first] = count > 0 ? records.index(heldIndex(cause)).page({ limit: 1 }) : [];
  return first ? notice(reason, { count, example: first.value }, records.get(first.value)?.cleanup?.lastError) : [];
}
