import { filterMatches } from '../../../protocol/topics.ts';
import type { Message } from '../message.ts';
import type { Row } from './rows.ts';
import type { TableSettings } from './table-file.ts';

/** Columns that come from the message, for a table that names them. */
const MESSAGE_COLUMNS: Record<string, (message: Message) => string | number | bigint | undefined> = {
  _subject: ({ subject }) => subject,
  _sequence: ({ streamSequence }) => streamSequence,
  _time: ({ time }) => time,
};

export interface Route extends TableSettings {
  readonly matches: (subject: string) => boolean;
  readonly fromMessage: readonly string[];
}

export function routeOf(table: TableSettings): Route {
  const { subject, columns, snapshotBy, partitionColumn } = table;
  const named = [...columns, ...snapshotBy, partitionColumn];
  const fromMessage = Object.keys(MESSAGE_COLUMNS).filter((column) => named.includes(column));
  return { ...table, matches: matcher(subject), fromMessage };
}

/** For a NATS subject with `*` and `>`, or an MQTT filter with `+` and `#`. */
function matcher(pattern: string): (subject: string) => boolean {
  if (/(^|\/)[+#](\/|$)/.test(pattern)) return (topic) => filterMatches(pattern, topic);
  const tokens = pattern.split('.').map((token) => {
    if (token === '*') return '[^.]+';
    return token === '>' ? '.+' : token.replace(/[^\w]/g, '\\$&');
  });
  const expression = new RegExp(`^${tokens.join('\\.')}$`);
  return (subject) => expression.test(subject);
}

export function fill(rows: readonly Row[], name: string, message: Message): void {
  const value = MESSAGE_COLUMNS[name]?.(message);
  if (value !== undefined) for (const row of rows) row[name] ??= value;
}
