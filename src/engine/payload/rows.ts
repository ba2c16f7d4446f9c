// Finds the rows of a text file. A reader gives undefined where joining could lose a row or spoil those of other files.

/** A row without its line ending, and where the file has it. */
export interface Row {
  readonly text: string;
  readonly start: number;
  readonly end: number;
}

export interface Table {
  /** The rows of tables of one kind can follow each other. */
  readonly kind: string;
  readonly header?: string;
  readonly rows: readonly Row[];
}

const LINE = /([^\r\n]*)(?:\r\n?|\n|$)/y;
/** Between quotes a line ending is data. No two branches match the same text, so a mismatch takes linear time. */
const CSV_ROW = /([^"\r\n]*(?:"[^"]*"[^"\r\n]*)*)(?:\r\n?|\n|$)/y;
const DELIMITERS = ['\t', ';', ',', '|'];
/** How a number, a date or a time starts. */
const NUMERIC = /^\s*[-+]?[.,]?\d/;
/** What devices write in place of a number. */
const NO_NUMBER = /^\W*(?:nan|n\/?a|null|nil|none|inf(?:inity)?|err(?:or)?|true|false|undefined|unknown)?\W*$/i;

export function textTable(text: string): Table | undefined {
  const rows = split(text, LINE);
  return rows && { kind: '', rows };
}

/** An object on each line, or one object on several lines, which becomes one. */
export function jsonTable(text: string): Table | undefined {
  const rows = split(text, LINE)?.filter((row) => /[^ \t]/.test(row.text));
  if (!rows || rows.every((row) => isJsonObject(row.text))) return rows && { kind: '', rows };
  if (!isJsonObject(text)) return undefined;
  // A JSON string holds no raw line ending, so this removes only layout.
  const line = rows.map((row) => row.text.trimStart()).join('');
  return { kind: '', rows: [{ text: line, start: 0, end: text.trimEnd().length }] };
}

/** Every row must have the same number of fields, and it must be plain whether the first is a header. */
export function csvTable(text: string): Table | undefined {
  const rows = split(text, CSV_ROW) ?? [];
  const filled = rows.filter((row) => row.text !== '');
  const [top] = filled;
  if (!top) return undefined;
  const width = (delimiter: string): number => fieldsOf(top.text, delimiter)?.length ?? 0;
  const delimiter = DELIMITERS.reduce((best, next) => (width(next) > width(best) ? next : best));
  const [first, ...rest] = filled.map((row) => fieldsOf(row.text, delimiter));
  if (!first || !rest.every((fields): fields is string[] => fields?.length === first.length)) return undefined;
  const columns = first.map((head, index) => columnOf(head, rest, index));
  // In a single column a blank line is a row with no value.
  const data = first.length === 1 ? rows : filled;
  if (!columns.includes('titled')) {
    // Without a number, the first row may be a header or data.
    return first.some((field) => NUMERIC.test(field)) ? { kind: `${first.length}${delimiter}`, rows: data } : undefined;
  }
  if (columns.includes('data')) return undefined;
  return { kind: `header ${top.text}`, header: top.text, rows: data.slice(data.indexOf(top) + 1) };
}

/** What one column tells of the first row. Only a word above nothing but numbers speaks for a header. */
function columnOf(head: string, rest: readonly string[][], index: number): 'titled' | 'data' | 'unclear' {
  if (NUMERIC.test(head)) return 'data';
  if (NO_NUMBER.test(head)) return 'unclear';
  const below = rest.map((fields) => fields[index] ?? '');
  if (below.includes(head)) return 'data';
  const values = below.filter((field) => NUMERIC.test(field) || !NO_NUMBER.test(field));
  return values.length > 0 && values.every((field) => NUMERIC.test(field)) ? 'titled' : 'unclear';
}

/** Undefined if a quote neither encloses a field nor is doubled in one (RFC 4180): readers differ on such a row. */
function fieldsOf(row: string, delimiter: string): string[] | undefined {
  if (!row.includes('"')) return row.split(delimiter);
  const field = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^"${delimiter}]*))([${delimiter}]|$)`, 'y');
  const fields: string[] = [];
  for (let match = field.exec(row); match; match = field.exec(row)) {
    fields.push(match[1] ?? match[2] ?? '');
    if (!match[3]) return fields;
  }
  return undefined;
}

function split(text: string, pattern: RegExp): Row[] | undefined {
  const rows: Row[] = [];
  for (let start = (pattern.lastIndex = 0); start < text.length; start = pattern.lastIndex) {
    const row = pattern.exec(text)?.[1];
    if (row === undefined) return undefined;
    rows.push({ text: row, start, end: start + row.length });
  }
  return rows;
}

function isJsonObject(text: string): boolean {
  try {
    JSON.parse(text);
    return text.trimStart().startsWith('{');
  } catch (error) {
    if (error instanceof SyntaxError) return false;
    throw error;
  }
}
