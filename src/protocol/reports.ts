/** The state and configuration reports, for announcements and replies, truncated to fit a transport. */
import { isMembers } from '../config/members.ts';
import { redact } from '../config/redact.ts';
import type { Connectivity } from './envelope.ts';
import { largestThatFits } from './fit.ts';

/** Past this many values, a document is larger than any transport. */
const MAX_VALUES = 2 ** 18;

export interface Truncatable {
  readonly truncated?: true;
}

export type StateReport = Truncatable & { status: 'RUNNING'; uptimeSecs: number; instances: readonly Connectivity[] };
export type ConfigReport = Truncatable & { config: unknown };

export function uptimeSecs(): number {
  return Math.floor(process.uptime());
}

/** To fit, drops each instance's detail first, and then instances from the end. */
export function stateReport(instances: readonly Connectivity[], fits: (report: StateReport) => boolean): StateReport {
  const whole = { status: 'RUNNING' as const, uptimeSecs: uptimeSecs(), instances };
  if (fits(whole)) return whole;
  const bare = instances.map(({ instance, connected }) => ({ instance, connected }));
  const first = (count: number): StateReport => ({ ...whole, instances: bare.slice(0, count), truncated: true });
  return largestThatFits(bare.length, first, fits) ?? first(0);
}

/** Redacts the document, and keeps as much of its beginning as fits. */
export function configReport(document: unknown, fits: (report: ConfigReport) => boolean): ConfigReport {
  const config = redact(document);
  if (fits({ config })) return { config };
  const first = (left: number): ConfigReport => ({ config: firstValues(config, { left }), truncated: true });
  return largestThatFits(MAX_VALUES, first, fits) ?? first(0);
}

function firstValues(json: unknown, budget: { left: number }): unknown {
  if (!isMembers(json) && !Array.isArray(json)) return json;
  const kept = Object.entries(json).flatMap(([key, value]) =>
    budget.left-- > 0 ? [[key, firstValues(value, budget)] as const] : [],
  );
  return Array.isArray(json) ? kept.map(([, value]) => value) : Object.fromEntries(kept);
}
