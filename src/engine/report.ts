import type { Quarantine } from './completion/quarantine.ts';
import { namesOf } from './events.ts';
import type { Throttle } from './limits/throttle.ts';
import { failuresOf, type FileRecord, type FileState } from './queue/record.ts';
import { ATTENTION, freshIndex, type FileTable } from './queue/file-table.ts';
import { publicPath } from './source.ts';
import {
  LIST_LIMIT,
  type DestinationStatus,
  type FailedFile,
  type InstanceStatus,
  type RunningFile,
  type Tally,
} from './status.ts';
import type { Lane } from './transfer/lane.ts';

type Work = Pick<
  InstanceStatus,
  'awaiting' | 'inProgress' | 'inProgressCount' | 'replicated' | 'failed' | 'destinations'
>;

/** The state of an instance's work, from counters and the heads of indexes: its cost does not grow with the backlog. */
export function reportWork(records: FileTable, lanes: readonly Lane[], quarantine: Quarantine): Work {
  const running = lanes.flatMap(runningFiles);
  const paths = new Set(lanes.flatMap(({ attempts }) => [...attempts.keys()]));
  return {
    awaiting: awaiting(records, lanes, paths),
    inProgress: running.slice(0, LIST_LIMIT),
    inProgressCount: running.length,
    replicated: records.totals.tally('replicated'),
    failed: failed(records, quarantine, paths),
    destinations: lanes.map(destinationStatus),
  };
}

export function reportLimits({ unlimited, rate, own, shared }: Throttle): Pick<InstanceStatus, 'limits'> {
  if (unlimited) return {};
  return {
    limits: {
      ...(rate !== Infinity && { bytesPerSec: rate }),
      ...(own.allowance && { allowance: own.allowance.status }),
      ...(shared.allowance && { globalAllowance: shared.allowance.status }),
    },
  };
}

function runningFiles({ attempts, egress }: Lane): RunningFile[] {
  return [...attempts.values()].map(({ record, bytesDone, percent, number }) => ({
    path: publicPath(record.path),
    size: record.version.size,
    bytesDone,
    percent: Math.round(percent * 10) / 10,
    ...namesOf(egress.settings),
    attempt: number,
  }));
}

function awaiting(records: FileTable, lanes: readonly Lane[], running: ReadonlySet<string>): Work['awaiting'] {
  const heads = lanes.flatMap(({ egress }) => records.index(freshIndex(egress.key)).page({ limit: 2 * LIST_LIMIT }));
  heads.sort((a, b) => (a.key < b.key ? -1 : 1));
  const waiting = [...new Set(heads.map(({ value }) => value))].filter((path) => !running.has(path));
  return {
    ...notRunning(records, 'queued', running),
    files: recordsIn(records, 'queued', waiting.slice(0, LIST_LIMIT)).map(({ path, version, queuedAt }) => ({
      path: publicPath(path),
      size: version.size,
      ageSecs: Math.max(0, Math.floor((Date.now() - queuedAt) / 1000)),
    })),
  };
}

function recordsIn(records: FileTable, state: FileState, paths: Iterable<string>): FileRecord[] {
  return [...paths].flatMap((path) => records.get(path) ?? []).filter((record) => record.state === state);
}

function notRunning(records: FileTable, state: FileState, running: ReadonlySet<string>): Tally {
  const started = recordsIn(records, state, running);
  const { count, bytes } = records.totals.tally(state);
  return { count: count - started.length, bytes: started.reduce((rest, { version }) => rest - version.size, bytes) };
}

function failed(records: FileTable, quarantine: Quarantine, running: ReadonlySet<string>): Work['failed'] {
  const retrying = notRunning(records, 'failed', running);
  const inState = (state: FailedFile['state']): FailedFile[] =>
    records
      .index(`${ATTENTION}/${state}`)
      .page({ limit: LIST_LIMIT })
      .flatMap(({ value }) => records.get(value) ?? [])
      .filter((record) => record.state === state)
      .map((record) => describeFailure(record, state));
  const quarantined = quarantine.entries.page({ limit: LIST_LIMIT }).map(({ value }): FailedFile => {
    const { path, attempts, lastError } = value;
    const quarantinedAt = new Date(value.quarantinedAt).toISOString();
    return { path: publicPath(path), attempts, lastError, state: 'quarantined', quarantinedAt };
  });
  return {
    count: records.totals.count('failed', 'exhausted', 'quarantined', 'cleanup_failed'),
    ...(retrying.count > 0 && { retrying }),
    items: [...inState('failed'), ...inState('exhausted'), ...quarantined, ...inState('cleanup_failed')].slice(
      0,
      LIST_LIMIT,
    ),
  };
}

function describeFailure(record: FileRecord, state: FailedFile['state']): FailedFile {
  const { path, exhaustion, cleanup } = record;
  const failures = exhaustion ? [exhaustion] : failuresOf(record);
  const attempts = Math.max(1, ...failures.map((failure) => failure.attempts));
  const lastError = [...failures, cleanup].flatMap((failure) => failure?.lastError || []).join('; ');
  const file = { path: publicPath(path), attempts, lastError, state };
  return state === 'cleanup_failed' ? { ...file, cleanupAttempts: cleanup?.attempts } : file;
}

function destinationStatus({ egress, link: { outage } }: Lane): DestinationStatus {
  const names = namesOf(egress.settings);
  if (!outage) return { ...names, reachable: true };
  const downSince = new Date(outage.startedAt).toISOString();
  return { ...names, reachable: false, downSince, lastError: outage.lastError };
}
