/**
 * A file name is any bytes. In a string, each byte that is not part of UTF-8 is held as a lone surrogate from U+DC80
 * to U+DCFF, as Python does, so that no two names share a string.
 */
import { isUtf8 } from 'node:buffer';

const ESCAPE = 0xdc00;
const ESCAPED_BYTE = /([\udc80-\udcff])/gu;

export function decodeName(bytes: Buffer): string {
  const text = bytes.toString();
  if (!text.includes('\ufffd')) return text;
  let name = '';
  for (let at = 0; at < bytes.length;) {
    const length = [1, 2, 3, 4].find((count) => isUtf8(bytes.subarray(at, at + count)));
    name += length ? bytes.toString('utf8', at, at + length) : String.fromCharCode(ESCAPE + bytes.readUInt8(at));
    at += length ?? 1;
  }
  return name;
}

/** The form in which `node:fs` must be given a path that may hold such bytes. */
export function osPath(path: string): string | Buffer {
  if (path.isWellFormed()) return path;
  const pieces = path.split(ESCAPED_BYTE);
  return Buffer.concat(pieces.map((piece, i) => (i % 2 ? Buffer.of(byteOf(piece)) : Buffer.from(piece))));
}

/** Spells each such byte as `%E9`. */
export function percentEncode(path: string): string {
  if (path.isWellFormed()) return path;
  return path.replace(ESCAPED_BYTE, (escaped) => `%${byteOf(escaped).toString(16).toUpperCase()}`);
}

function byteOf(escaped: string): number {
  return escaped.charCodeAt(0) - ESCAPE;
}
