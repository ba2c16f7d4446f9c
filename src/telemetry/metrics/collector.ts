import { COMPONENT_NAME } from '../../common/product.ts';
import type { Metric, Values } from './metric.ts';
import { readSeries, type Observed, type Series } from './series.ts';
import { systemMeter } from './system.ts';

/** An unchanged group is still reported this often, so that silence means a fault. */
const MAX_SILENCE_MS = 5 * 60_000;
/** Timers fire a little early or late. */
const SLACK_MS = 100;
/** These measures change even on an idle device, so they do not count as a change. */
const ALWAYS_CHANGING = new Set(['scanCount', 'scanDurationMs', 'oldestQueuedAgeMs', 'bytesFree']);

interface Reported {
  /** On the monotonic clock. */
  readonly at: number;
  readonly totals: Values;
  readonly fingerprint: string;
}

/** Collects metrics for one consumer. Each consumer needs its own, since counts are deltas since its last report. */
export class Collector {
  private readonly reported = new Map<string, Reported>();
  private readonly measureSystem: () => Series;
  private systemAt = -Infinity;

  constructor(private readonly observed: Observed) {
    this.measureSystem = systemMeter(observed);
  }

  /** Everything, with counts since the process started. */
  snapshot(): Metric[] {
    const system = this.observed.settings.heartbeat.enabled ? [this.measureSystem()] : [];
    return [...readSeries(this.observed), ...system].map((series) => this.toMetric(series));
  }

  /** The groups that have changed or are overdue, with counts since each was last taken. */
  take(): Metric[] {
    const now = performance.now();
    const metrics = readSeries(this.observed).flatMap((series) => this.takeIfDue(series, now) ?? []);
    const { enabled, intervalSecs } = this.observed.settings.heartbeat;
    if (enabled && metrics.length > 0 && now - this.systemAt > intervalSecs * 1000 - SLACK_MS) {
      this.systemAt = now;
      metrics.push(this.toMetric(this.measureSystem()));
    }
    return metrics.filter(({ values }) => Object.keys(values).length > 0);
  }

  private takeIfDue(series: Series, now: number): Metric | undefined {
    const { group, dimensions, totals = {}, levels } = series;
    // Counters carry on when an instance's mode or readiness strategy changes.
    const key = JSON.stringify([group, dimensions.instance, dimensions.destinationType, dimensions.result]);
    const last = this.reported.get(key);
    const fingerprint = JSON.stringify([totals, levels], (name, value: unknown) =>
      ALWAYS_CHANGING.has(name) ? undefined : value,
    );
    // A transfer result with no new files is left out: it would be all zeros, and CloudWatch bills each metric.
    const due =
      group === 'FileReplicatorTransfer'
        ? Object.entries(totals).some(([name, total]) => total > (last?.totals[name] ?? 0))
        : fingerprint !== last?.fingerprint || now - last.at > MAX_SILENCE_MS - SLACK_MS;
    if (!due) return undefined;
    this.reported.set(key, { at: now, totals: { ...totals }, fingerprint });
    return this.toMetric(series, last?.totals);
  }

  private toMetric({ group, dimensions, totals = {}, levels = {} }: Series, since: Values = {}): Metric {
    const { thingName, heartbeat } = this.observed.settings;
    const { bytesSent, ...values } = Object.fromEntries(
      Object.entries(totals).map(([name, total]) => [name, total - (since[name] ?? 0)]),
    );
    if (bytesSent !== undefined && values.transferDurationMs) {
      values.throughputBytesPerSec = (1000 * bytesSent) / values.transferDurationMs;
    }
    for (const [name, level] of Object.entries(levels)) if (level !== undefined) values[name] = Number(level);
    return {
      group,
      dimensions: { ...dimensions, category: group, coreName: thingName, component: COMPONENT_NAME },
      values: Object.fromEntries(Object.entries(values).map(([name, value]) => [name, Number(value.toFixed(3))])),
      at: Date.now(),
      resolution: group === 'sys' && heartbeat.intervalSecs < 60 ? 1 : 60,
    };
  }
}
