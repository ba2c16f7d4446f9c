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
  /** Can be read once. Short rows would take many times the file's size if they were all held. */
  readonly rows: Iterable<Row>;
}

const DELIMITERS = ['\t', ';', ',', '|'];
/** So many rows decide whether the first is a header. */
const SAMPLE_ROWS = 100;
/** How a number, a date or a time starts. */
const NUMERIC = /^\s*[-+]?[.,]?\d/;
/** A number, a date or a time, and not a title that starts with a digit. */
const ONLY_NUMERIC = /^\s*[-+]?[.,]?\d[-+.,:/\deTZ ]*$/i;
/** What devices write in place of a number. */
const NO_NUMBER =
  /^[^\w\x80-\xff]*(?:(?:nan|n\/?a|null|nil|none|inf(?:inity)?|err(?:or)?|true|false|undefined|unknown)\W*)?$/i;

export function textTable(text: string): Table {
  return { kind: '', rows: split(text, {}) };
}

/** An object on each line, or one object on several lines, which becomes one. */
export function jsonTable(text: string): Table | undefined {
  const lines = (): Iterable<Row> => split(text, { blank: /^[ \t]*$/ });
  for (const line of lines()) {
    if (isJsonObject(line.text)) continue;
    if (!isJsonObject(text)) return undefined;
    // A JSON string holds no raw line ending, so this removes only layout.
    return { kind: '', rows: [{ text: text.replace(/[\r\n]\s*/g, ''), start: 0, end: text.trimEnd().length }] };
  }
  return { kind: '', rows: lines() };
}

/** Every row must have the same number of fields, and it must be plain whether the first is a header. */
export function csvTable(text: string): Table | undefined {
  const filled = { quotes: true, blank: /^$/ };
  const [top] = split(text, filled);
  if (!top) return undefined;
  const width = (delimiter: string): number => fieldsOf(top.text, delimiter)?.length ?? 0;
  const delimiter = DELIMITERS.reduce((best, next) => (width(next) > width(best) ? next : best));
  const first = fieldsOf(top.text, delimiter);
  if (!first) return undefined;
  const sample: string[][] = [];
  for (const row of split(text, filled, top.end)) {
    const fields = fieldsOf(row.text, delimiter);
    if (fields?.length !== first.length) return undefined;
    if (sample.length < SAMPLE_ROWS) sample.push(fields);
  }
  const columns = first.map((head, index) => columnOf(head, sample, index));
  // In a single column a blank line is a row with no value.
  const rows = split(text, first.length === 1 ? { quotes: true } : filled, top.start);
  if (!columns.includes('titled')) {
    // Without a number, the first row may be a header or data.
    return first.some((field) => ONLY_NUMERIC.test(field)) ? { kind: `${first.length}${delimiter}`, rows } : undefined;
  }
  if (columns.includes('data')) return undefined;
  rows.next();
  return { kind: `header ${top.text}`, header: top.text, rows };
}

/** What one column tells of the first row. Only a word above nothing but numbers speaks for a header. */
function columnOf(head: string, rest: readonly string[][], index: number): 'titled' | 'data' | 'unclear' {
  if (ONLY_NUMERIC.test(head)) return 'data';
  if (NO_NUMBER.test(head)) return 'unclear';
  const below = rest.map((fields) => fields[index] ?? '');
  if (NUMERIC.test(head)) return below.every((field) => ONLY_NUMERIC.test(field)) ? 'unclear' : 'data';
  if (below.includes(head)) return 'data';
  const values = below.filter((field) => NUMERIC.test(field) || !NO_NUMBER.test(field));
  return values.length > 0 && values.every((field) => NUMERIC.test(field)) ? 'titled' : 'unclear';
}

/** Undefined if a quote neither encloses a field nor is doubled in one (RFC 4180): readers differ on such a row. */
function fieldsOf(row: string, delimiter: string): string[] | undefined {
  if (!row.includes('"')) return row.split(delimiter);
  const fields: string[] = [];
  for (let start = 0, end = 0; start <= row.length; start = ++end) {
    while (row[end] === '"') {
      end = row.indexOf('"', end + 1) + 1;
      if (end === 0) return undefined;
    }
    const quoted = end > start;
    for (; end < row.length && row[end] !== delimiter; end++) if (quoted || row[end] === '"') return undefined;
    fields.push(quoted ? row.slice(start + 1, end - 1) : row.slice(start, end));
  }
  return fields;
}

interface Splitting {
  /** Between quotes a line ending is data. */
  readonly quotes?: boolean;
  /** Lines that match are left out. */
  readonly blank?: RegExp;
}

function* split(text: string, { quotes, blank }: Splitting, start = 0): Generator<Row, void> {
  const stop = quotes ? /["\r\n]/g : /[\r\n]/g;
  for (let quoted = false; start < text.length;) {
    stop.lastIndex = start;
    let end: number;
    do {
      end = stop.test(text) ? stop.lastIndex - 1 : text.length;
      if (text[end] === '"') quoted = !quoted;
    } while (end < text.length && (quoted || text[end] === '"'));
    const row = text.slice(start, end);
    if (!blank?.test(row)) yield { text: row, start, end };
    start = end + (text.startsWith('\r\n', end) ? 2 : 1);
  }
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
