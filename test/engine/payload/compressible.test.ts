import { expect, test } from 'vitest';
import { isCompressible } from '../../../src/engine/payload/compressible.ts';

const names = (extensions: string) =>
  extensions.split(' ').flatMap((end) => [`a.b/c.${end}`, `C.${end.toUpperCase()}`]);

test('types that are compressed already are left as they are', () => {
  const media = 'jpg jpeg png gif webp heic mp4 mkv avi mov ts h264 mp3 flac ogg';
  const others = 'zip 7z tar.gz tgz csv.zst xz bz2 lz4 parquet orc xlsx docx odt';
  expect(names(`${media} ${others}`).filter(isCompressible)).toEqual([]);
});

test('text, raw samples and unknown types are compressed', () => {
  const all = [...names('csv json log xml tar bmp tiff wav xls bin dump img dat tdms gz.txt'), 'gz', 'a.gz/b', 'a.'];
  expect(all.filter(isCompressible)).toEqual(all);
});
