import { isUtf8 } from 'node:buffer';
import { extname } from 'node:path/posix';
import type { BundleFormat, Encoded, Entry } from './format.ts';
import { csvTable, jsonTable, textTable, type Table } from './rows.ts';

const READERS = new Map<string, (text: string) => Table | undefined>([
  ['.csv', csvTable],
  ['.tsv', csvTable],
  ['.json', jsonTable],
  ['.jsonl', jsonTable],
  ['.ndjson', jsonTable],
  ['.log', textTable],
  ['.txt', textTable],
]);

const LINE_FEED = 0x0a;
const UTF8_MARK = '\xef\xbb\xbf';
/** A UTF-16 byte-order mark, or a control character other than those of terminals: bell to return, and escape. */
// eslint-disable-next-line no-control-regex
const NOT_TEXT = /^\xff\xfe|^\xfe\xff|[\x00-\x06\x0e-\x1a\x1c-\x1f]/;

/** Joins the rows of text files. Each row ends in a line feed, since readers refuse a mix of line endings. */
export const lines: BundleFormat = {
  joinsRows: true,
  placeOf(path) {
    const extension = extname(path);
    if (!READERS.has(extension.toLowerCase())) return undefined;
    return { folder: path.slice(0, path.lastIndexOf('/') + 1), extension };
  },
  sizeOf: (size) => size,
  encode,
  trailer: Buffer.alloc(0),
};

function encode({ name, bytes, sentBytes }: Entry): Encoded | undefined {
  // Latin-1 has a character for each byte, so any encoding that extends ASCII passes through unchanged.
  const whole = bytes.toString('latin1');
  if (NOT_TEXT.test(whole)) return undefined;
  const skipped = whole.startsWith(UTF8_MARK) ? UTF8_MARK.length : 0;
  const table = READERS.get(extname(name).toLowerCase())?.(whole.slice(skipped));
  if (!table) return undefined;
  const sent = sentBytes - skipped;
  const joined = Buffer.allocUnsafe(bytes.length + 1);
  let length = 0;
  for (const { text, start, end } of table.rows) {
    // A row that was sent only in part is sent again whole.
    if (start < sent && end <= sent) continue;
    length += joined.write(text, length, 'latin1');
    joined[length++] = LINE_FEED;
  }
  return {
    // One byte that is not UTF-8 makes a reader refuse the whole bundle.
    kind: `${isUtf8(bytes) ? 'UTF-8' : 'other'} ${table.kind}`,
    preamble: Buffer.from(table.header === undefined ? '' : `${table.header}\n`, 'latin1'),
    chunks: [joined.subarray(0, length)],
  };
}
