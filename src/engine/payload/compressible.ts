import { extname } from 'node:path/posix';
import { COMPRESSED_EXTENSIONS } from './generated/compressed-types.ts';

/** False if the extension is that of a type that is compressed already. An unknown type is worth compressing. */
export function isCompressible(path: string): boolean {
  return !COMPRESSED_EXTENSIONS.has(extname(path).slice(1).toLowerCase());
}
