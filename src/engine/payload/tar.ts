import { Header } from 'tar/header';
import { Pax } from 'tar/pax';
import { fitName } from '../../fs/names.ts';
import type { BundleFormat, Encoded, Entry } from './format.ts';

const BLOCK = 512;
const ZEROS = Buffer.alloc(2 * BLOCK);
const NO_BYTES = ZEROS.subarray(0, 0);
const PLACE = { folder: '', extension: '.tar' };

/** A POSIX archive of regular files. It names no owner, so what is extracted belongs to whoever extracts it. */
export const tar: BundleFormat = {
  joinsRows: false,
  // A name that no file system takes could not be extracted.
  placeOf: (path) => (path.split('/').every((part) => fitName('', part, '') === part) ? PLACE : undefined),
  sizeOf: (size) => BLOCK + Math.ceil(size / BLOCK) * BLOCK,
  encode,
  trailer: ZEROS,
};

function encode({ name: path, mtimeMs, mode, bytes }: Entry): Encoded {
  const mtime = new Date(Math.floor(mtimeMs / 1000) * 1000);
  const header = Buffer.allocUnsafe(BLOCK).fill(0);
  const needsPax = new Header({ type: 'File', path, mode, mtime, size: bytes.length, uid: 0, gid: 0 }).encode(header);
  const chunks = [header, bytes, ZEROS.subarray(0, -bytes.length & (BLOCK - 1))];
  return { kind: '', preamble: NO_BYTES, chunks: needsPax ? [new Pax({ path, mtime }).encode(), ...chunks] : chunks };
}
