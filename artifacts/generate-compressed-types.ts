// Reduces mime-db to the extensions of types that are compressed already, so that the product need not load it.
import { mkdir, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { ROOT } from './paths.ts';

const types = createRequire(import.meta.url)('mime-db') as Record<
  string,
  { compressible?: boolean; extensions?: string[] }
>;

/** Types that mime-db lacks, or does not mark. */
const ALSO = `avro br cab deb docm heic heics heif heifs hevc h265 j2k jls jxl lz lz4 lzma lzo npz orc parquet pptm rpm
  snappy tbz tbz2 tgz txz tzst webp whl xlsb xlsm xz z zst zstd`;

/** Types that mime-db marks, or files under sound and video, but that commonly hold raw samples or text. */
const EXCEPT = `aif aifc aiff au caf class doc dot iges igs jnlp latex m3u mesh msg msh pot pps ppt ser silo snd tif tiff
  ubj vrml wav wrl xla xlc xlm xls xlt xlw`;

const extensions = new Set(ALSO.split(/\s+/));
for (const [type, { compressible, extensions: names = [] }] of Object.entries(types)) {
  // This type says only that the content is unknown.
  if (type === 'application/octet-stream') continue;
  if (compressible ?? !/^(audio|video)\/|\+zip$/.test(type)) continue;
  for (const name of names) extensions.add(name);
}
for (const name of EXCEPT.split(/\s+/)) extensions.delete(name);

const folder = join(ROOT, 'src/engine/payload/generated');
await mkdir(folder, { recursive: true });
await writeFile(
  join(folder, 'compressed-types.ts'),
  `export const COMPRESSED_EXTENSIONS: ReadonlySet<string> = new Set(${JSON.stringify([...extensions].sort())});\n`,
);
