/** Compression and bundles beside rclone and a `tar` pipeline. Stock tools unpack what arrives. */
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { debian } from '../support/debian.ts';
import { run } from '../support/processes.ts';
import { PRODUCT } from '../support/product.ts';
import { listTree } from '../support/scratch.ts';
import { startShapedLink, type Shape } from '../support/shaped-link.ts';
import { RCLONE_TUNING, untilQuiet } from './clients.ts';
import { startFarS3 } from './far-store.ts';
import { printTable } from './figures.ts';
import { blob, log, photo, readings, type SampleFile } from './sample-data.ts';
import { describeShape, LINKS } from './thin.ts';
import { timeCommand } from './throughput.ts';

interface Row {
  /** Without one, the row runs on loopback. */
  shape?: Shape;
  files: number;
  sample: SampleFile;
  /** Ours. */
  flags: string[];
  /** For tuned rclone. */
  transfers: number;
  /** Whether rclone's `compress` remote runs too. */
  compressRemote?: boolean;
}

const [GZIP, TAR] = [
  ['--compress', 'gzip'],
  ['--bundle', 'tar'],
];
const csv = { files: 5000, sample: readings, flags: [...GZIP, ...TAR], transfers: 64 };

export const BUNDLE_ROWS: Record<string, Row> = {
  'bundle-csv-10m': { ...csv, shape: LINKS['10m'] },
  'bundle-csv-1m': { ...csv, shape: LINKS['1m'] },
  'bundle-logs': { shape: LINKS['10m'], files: 10, sample: log, flags: GZIP, transfers: 10, compressRemote: true },
  'bundle-jpeg': { shape: LINKS['10m'], files: 40, sample: photo, flags: GZIP, transfers: 8 },
  'bundle-loopback': { files: 50_000, sample: blob, flags: TAR, transfers: 64 },
};

type Store = Awaited<ReturnType<typeof startFarS3>>;
type Command = (job: { row: Row; source: string; store: Store; home: string; rclone: string }) => string[];

const tuning = (row: Row) => [...RCLONE_TUNING, `--transfers=${row.transfers}`];

const CLIENTS: Record<string, Command> = {
  'file-replicator': ({ row, source, store: { egress }, home }) => [
    ...[PRODUCT, 'move', source, `s3://${egress.bucket}`, '--endpoint-url', egress.endpointUrl],
    ...['--state', join(home, 'state'), ...row.flags],
  ],
  'rclone tuned': ({ row, source, store, rclone }) => [rclone, 'move', source, store.remote, ...tuning(row)],
  'rclone compress': ({ row, source, store, rclone }) => [
    ...[rclone, 'move', source, ':compress:', `--compress-remote=${store.remote}`, ...tuning(row)],
  ],
  'tar | rclone rcat': ({ row, source, store, rclone }) => {
    const [create, name] = row.flags.includes('gzip') ? ['-cz', 'all.tar.gz'] : ['-c', 'all.tar'];
    const script = `tar ${create} -C "$0" --remove-files $(ls "$0") | "$@"`;
    return ['bash', '-o', 'pipefail', '-c', script, source, rclone, 'rcat', `${store.remote}/${name}`, ...tuning(row)];
  },
};

/** Unpacks the bucket where it lies, and throws unless it then holds exactly the files. */
async function checkUnpacked(bucket: string, files: Map<string, Buffer>) {
  for (const key of listTree(bucket)) {
    const path = join(bucket, key);
    if (/\.(tar|tar\.gz|tgz)$/.test(key)) await run('tar', ['-xf', path, '-C', bucket]).then(() => rmSync(path));
    else if (key.endsWith('.gz')) await run('gzip', ['-d', path]);
    // rclone's `compress` remote describes each file in a second object, and adds the size to its name.
    else if (key.endsWith('.json')) rmSync(path);
  }
  const held = listTree(bucket);
  for (const key of held) {
    const sent = files.get(key) ?? files.get(key.replace(/\.[\w-]{11}$/, ''));
    if (!sent?.equals(readFileSync(join(bucket, key)))) throw new Error(`${key} is not a file that was sent.`);
  }
  if (held.length !== files.size) throw new Error(`${held.length} of ${files.size} files arrived.`);
}

async function measureClient(row: Row, client: string, files: Map<string, Buffer>, directory: string) {
  const home = mkdtempSync(join(directory, 'bundle-'));
  const [source, bucket] = [join(home, 'in'), join(home, 'bucket')];
  for (const [name, content] of files) {
    mkdirSync(dirname(join(source, name)), { recursive: true });
    writeFileSync(join(source, name), content);
  }
  const writtenAt = Date.now();
  const rclone = (await debian(['rclone'])).program('rclone');
  const link = row.shape && (await startShapedLink(row.shape));
  const store = await startFarS3(link?.onServer, home, bucket);
  try {
    await untilQuiet({ writtenAt });
    const argv = [...(link?.onClient ?? []), ...CLIENTS[client]!({ row, source, store, home, rclone })];
    const usage = await timeCommand({ argv, env: store.env }, home);
    const traffic = await link?.traffic();
    const { requests, bytesPer100Ms } = await store.report();
    await checkUnpacked(bucket, files);
    if (listTree(source).length > 0) throw new Error(`${client} left files at the source.`);
    const bytes = traffic ? traffic.up.delivered + traffic.down.delivered : bytesPer100Ms.reduce((a, b) => a + b);
    return { client, ...usage, bytes, requests };
  } finally {
    await store.stop();
    await link?.stop();
    rmSync(home, { recursive: true });
  }
}

/** Short runs depend on the CPU, so one client works at a time. Tuned rclone takes long and varies little: it runs once. */
export async function measureBundles(names: string[], options: { clients: RegExp; runs: number }, directory: string) {
  for (const name of names) {
    const row = BUNDLE_ROWS[name]!;
    const samples = Array.from({ length: row.files }, (_, index) => row.sample(index));
    const files = new Map(samples.map(([path, content]) => [path, Buffer.from(content)]));
    const megabytes = samples.reduce((sum, [, content]) => sum + content.length, 0) / 1e6;
    const link = row.shape ? describeShape(row.shape) : 'loopback, where HTTP bytes sent stand for the wire';
    console.log(`\n${name}: ${row.files} files, ${megabytes.toFixed(1)} MB, ${row.flags.join(' ')}, ${link}\n`);

    const results = [];
    for (const client of Object.keys(CLIENTS).filter((client) => options.clients.test(client))) {
      if (client === 'rclone compress' && !row.compressRemote) continue;
      const runs = [];
      for (let run = 0; run < (client === 'rclone tuned' ? 1 : options.runs); run++) {
        runs.push(await measureClient(row, client, files, directory));
      }
      const median = runs.sort((a, b) => a.seconds - b.seconds)[runs.length >> 1]!;
      results.push({ ...median, peakMiB: Math.max(...runs.map(({ peakMiB }) => peakMiB)) });
    }
    if (results.length === 0) continue;
    const ours = results.find(({ client }) => client === 'file-replicator');
    printTable(
      results.map(({ client, seconds, bytes, requests, cpu, peakMiB }) => ({
        client,
        s: seconds.toFixed(2),
        'wire MB': (bytes / 1e6).toFixed(3),
        requests: String(requests),
        'CPU s': cpu.toFixed(2),
        'peak MiB': peakMiB.toFixed(0),
        ...(ours && {
          'our speed': `${(seconds / ours.seconds).toFixed(2)}x`,
          'their bytes': `${(bytes / ours.bytes).toFixed(2)}x`,
        }),
      })),
    );
  }
}
