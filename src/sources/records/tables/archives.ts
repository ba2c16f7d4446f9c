// Archives of one file. Nothing in them depends on the clock, the time zone or the user.
import { createReadStream } from 'node:fs';
import { basename, dirname } from 'node:path';
import { create } from 'tar/create';
import { ZipFile } from 'yazl';
import { BLOCK_BYTES } from '../../../common/codec.ts';

export function zip(path: string, time: Date, mode: number): NodeJS.ReadableStream {
  const archive = new ZipFile();
  // A zip stores local time, so this date has the local fields that `time` has in UTC.
  const mtime = new Date(time.toISOString().slice(0, -1));
  const fail = (error: Error): boolean => archive.outputStream.emit('error', error);
  const content = createReadStream(path).on('error', fail);
  archive.on('error', fail);
  archive.addReadStream(content, basename(path), { mtime, mode: 0o100000 | mode, forceDosTimestamp: true });
  archive.end();
  return archive.outputStream;
}

export function tar(path: string, time: Date): AsyncIterable<Buffer> {
  return create({ cwd: dirname(path), portable: true, mtime: time, maxReadSize: BLOCK_BYTES }, [basename(path)]);
}
