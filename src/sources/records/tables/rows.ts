import { isInteger, isSafeNumber, parse } from 'lossless-json';
import { utf8, Verbatim, type Value } from '../exact-json.ts';

export type Row = Record<string, Value>;

const MAX_DEPTH = 64;
export const MAX_COLUMNS = 1000;

/** Up to 15 digits survive a double. A false match inside a string only costs time. */
const LONG_NUMBER = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;
const UINT64_DIGITS = 20;

/** What is wrong with one message. It never quotes the payload. */
export class BadRows extends Error {}

export function textOf(payload: Uint8Array): string {
  try {
    return utf8.decode(payload);
  } catch {
    throw new BadRows('The payload is not UTF-8 text');
  }
}

/** The rows of a JSON object or array of objects, with long numbers rounded: enough to tell that they are valid. */
export function approximateRows(text: string): Row[] {
  const rows = asList(parseJson(text));
  for (const row of rows) {
    if (typeof row !== 'object' || row === null || Array.isArray(row)) {
      throw new BadRows('The payload is neither a JSON object nor an array of objects');
    }
    const values = Object.values(row);
    if (values.length === 0) throw new BadRows('A row has no fields');
    if (values.length > MAX_COLUMNS) throw new BadRows(`A row has more than ${MAX_COLUMNS} fields`);
    if (exceeds(values, MAX_DEPTH)) throw new BadRows(`A row is nested more than ${MAX_DEPTH} deep`);
  }
  return rows as Row[];
}

/** Like `approximateRows`, with every digit kept. */
export function exactRows(text: string): Row[] {
  const rows = approximateRows(text);
  if (!LONG_NUMBER.test(text)) return rows;
  return asList(parse(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue })) as Row[];
}

/** A row's own field: `constructor` is a column name like any other. */
export function fieldOf(row: Row, name: string): Value | undefined {
  return Object.hasOwn(row, name) ? row[name] : undefined;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new BadRows('The payload is not JSON');
  }
}

function parseNumber(text: string): Value {
  if (isSafeNumber(text)) return Number(text);
  return isInteger(text) && text.length <= UINT64_DIGITS ? BigInt(text) : new Verbatim(text);
}

function asList(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [value];
}

function exceeds(values: unknown[], depth: number): boolean {
  return (
    depth === 0 ||
    values.some((value) => typeof value === 'object' && value !== null && exceeds(Object.values(value), depth - 1))
  );
}
