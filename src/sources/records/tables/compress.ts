import { createReadStream, createWriteStream } from 'node:fs';
import { chmod, rm } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import { BLOCK_BYTES, codecOf, compressed } from '../../../common/codec.ts';
import type { TablesOutput } from '../../../config/generated/types.ts';

type Compression = TablesOutput['compression'];

const EXTENSIONS: Record<Compression, string> = { none: '', gzip: '.gz', zip: '.zip', tgz: '.tgz' };

/** Compresses a file and sets its mode. */
export async function compress(plain: string, compression: Compression, mode: number, time: Date): Promise<void> {
  const path = plain + EXTENSIONS[compression];
  if (compression !== 'none') {
    await chmod(plain, mode);
    if (compression === 'gzip') await gzip(createReadStream(plain, { highWaterMark: BLOCK_BYTES }), path);
    else {
      const { tar, zip } = await import('./archives.ts');
      if (compression === 'zip') await pipeline(zip(plain, time, mode), createWriteStream(path));
      else await gzip(tar(plain, time), path);
    }
    await rm(plain);
  }
  await chmod(path, mode);
}

function gzip(blocks: AsyncIterable<Buffer>, path: string): Promise<void> {
  return pipeline(compressed(codecOf('gzip'), blocks), createWriteStream(path));
}
