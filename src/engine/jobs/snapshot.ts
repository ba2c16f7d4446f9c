import type { Algorithm } from '../destination.ts';
import { withFile } from '../payload/open-file.ts';
import type { Listed, Source } from '../source.ts';
import type { Job } from './job.ts';
import { JobError } from './error.ts';

/** A file as it stood when its job started. */
export interface Snapshot extends Listed {
  readonly crc: number;
}

/** Reads the file once, to fix its length and bytes and to compare the requester's checksum. `onRead` may throw. */
export function takeSnapshot(
  source: Pick<Source, 'root'>,
  { path, checksum }: Job,
  onRead: () => void,
): Promise<Snapshot> {
  const absolute = `${source.root}/${path}`;
  return withFile(absolute, async (file) => {
    file.assertAt(absolute);
    file.onRead = onRead;
    if (checksum) {
      const algorithm = checksum.slice(0, checksum.indexOf(':')) as Algorithm;
      const found = `${algorithm}:${(await file.digest(algorithm)).toString('hex')}`;
      if (found !== checksum) throw new JobError('CHECKSUM_MISMATCH', `The file has ${found}, not ${checksum}`);
    }
    return { path, version: file.version, crc: await file.crc32c() };
  });
}
