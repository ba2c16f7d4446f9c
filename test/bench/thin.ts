/** Where the link is the limit: the product with default settings beside rclone, each on a shaped link of its own. */
import { mkdtempSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import pLimit from 'p-limit';
import { askSocket } from '../../src/control/socket.ts';
import type { InstanceStatus } from '../../src/engine/status.ts';
import { debian } from '../support/debian.ts';
import { start, type Started } from '../support/processes.ts';
import { PRODUCT, runArguments } from '../support/product.ts';
import { listTree } from '../support/scratch.ts';
import { startShapedLink, type Shape, type ShapedLink } from '../support/shaped-link.ts';
import { RCLONE_TUNING, untilQuiet } from './clients.ts';
import { startFarS3, startFarSftp, type FarStore } from './far-store.ts';
import { printTable } from './figures.ts';
import { writeSourceTree } from './source-tree.ts';

export const LINKS = {
  '100k': { bitsPerSecond: 100e3, roundTripMs: 600 },
  '1m': { bitsPerSecond: 1e6, roundTripMs: 300 },
  '10m': { bitsPerSecond: 10e6, roundTripMs: 60 },
};

interface Row {
  shape: Shape;
  protocol: 's3' | 'sftp';
  files: number;
  fileSize: number;
  /** The product alone runs, as a service with an allowance that it does not reach. */
  allowance?: boolean;
  seconds?: number;
}

/** A client that has not finished by then is stopped, and what it delivered counts. */
const limitSeconds = ({ files, fileSize, shape, seconds = 75 }: Row) =>
  Math.max(seconds, (2 * 8 * files * fileSize) / shape.bitsPerSecond);
/** Clients that start together would wait for each other's CPU time. */
const START_SPACING_MS = 1000;
const turnToStart = pLimit(1);

/** Files and their size: about 35 s of the link, and three times that where a login takes many seconds. */
const LOADS: Record<keyof typeof LINKS, Record<string, [number, number]>> = {
  '100k': { small: [80, 2000], medium: [12, 100e3], large: [1, 1.3e6] },
  '1m': { small: [800, 2000], medium: [40, 300e3], large: [1, 13e6] },
  '10m': { small: [8000, 2000], medium: [60, 700e3], large: [2, 22e6] },
};

const toS3 = (shape: Shape, files: number, fileSize: number): Row => ({ shape, protocol: 's3', files, fileSize });
const DROPPING = { ...LINKS['1m'], dropouts: { upMs: 10_000, downMs: 5000 } };
const RESETTING = { ...LINKS['1m'], dropouts: { upMs: 15_000, downMs: 2000, resets: true } };

export const THIN_ROWS: Record<string, Row> = {
  ...Object.fromEntries(
    Object.entries(LOADS).flatMap(([link, loads]) =>
      Object.entries(loads).flatMap(([load, [files, fileSize]]) =>
        (['s3', 'sftp'] as const).map((protocol) => [
          `thin-${link}-${load}-${protocol}`,
          { shape: LINKS[link as keyof typeof LINKS], protocol, files, fileSize },
        ]),
      ),
    ),
  ),
  'thin-loss': toS3({ ...LINKS['1m'], loss: 0.05, seed: 1 }, 40, 300e3),
  'thin-dropouts-s3': { ...toS3(DROPPING, 4, 1.5e6), seconds: 180 },
  'thin-dropouts-sftp': { ...toS3(DROPPING, 4, 1.5e6), protocol: 'sftp', seconds: 180 },
  'thin-dropouts-resets': { ...toS3(RESETTING, 1, 2e6), protocol: 'sftp', seconds: 180 },
  'thin-allowance-tiny': { ...toS3(LINKS['1m'], 600, 200), allowance: true },
  'thin-allowance-medium': { ...toS3(LINKS['1m'], 8, 300e3), allowance: true },
  'thin-allowance-sftp': { ...toS3(LINKS['1m'], 100, 200), protocol: 'sftp', allowance: true },
};

type Command = (row: Row, source: string, store: FarStore, home: string) => Promise<string[]>;

const ours: Command = async ({ allowance }, path, { egress }, home) => {
  const limits = allowance && { allowance: { bytes: '10GB', per: 'month' } };
  const bench = { ingress: { path, recursive: true }, egress: [egress], completion: { onSuccess: 'delete' }, limits };
  return [PRODUCT, ...runArguments(home, { component: { instances: { bench } } }), ...(allowance ? [] : ['--once'])];
};

const rclone: Command = async (_row, source, { remote }) => {
  return [(await debian(['rclone'])).program('rclone'), 'move', source, remote];
};

const SFTP_TUNING = ['--sftp-set-modtime=false', '--sftp-disable-hashcheck', '--sftp-shell-type=none'];

/** rclone logs in for each SFTP transfer, and OpenSSH refuses some of more than ten logins at once. */
const tunedRclone: Command = async (row, ...rest) => {
  const transfers = row.fileSize >= 100e3 ? 4 : row.protocol === 's3' ? 64 : 10;
  return [...(await rclone(row, ...rest)), ...RCLONE_TUNING, ...SFTP_TUNING, `--transfers=${transfers}`];
};

const CLIENTS = { 'file-replicator': ours, 'rclone default': rclone, 'rclone tuned': tunedRclone };

export function describeShape({ bitsPerSecond: rate, roundTripMs, loss, dropouts }: Shape) {
  return [
    rate < 1e6 ? `${rate / 1e3} kbit/s` : `${rate / 1e6} Mbit/s`,
    `${roundTripMs} ms`,
    ...(loss ? [`${100 * loss}% loss`] : []),
    ...(dropouts ? [`out for ${dropouts.downMs / 1000} s after each ${dropouts.upMs / 1000} s`] : []),
    ...(dropouts?.resets ? ['which ends every connection'] : []),
  ].join(', ');
}

function peakMiB({ pid }: Started) {
  // A process that has just ended has no memory to report.
  try {
    return Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1] ?? 0) / 1024;
  } catch {
    return 0;
  }
}

/** Our count against the shaper's, once the last replies and closings have crossed the link. */
async function compareAllowance(link: ShapedLink, home: string) {
  await delay(3000);
  const outcome = await askSocket(join(home, 'state'), 'get-status', { instance: 'bench' });
  if (!outcome.ok) throw new Error(outcome.error.message);
  const { used } = (outcome.result as InstanceStatus).limits!.allowance!;
  const { up, down } = await link.traffic();
  return `${used} (${(used / (up.delivered + down.delivered)).toFixed(3)} x wire)`;
}

async function measureClient(row: Row, name: keyof typeof CLIENTS, directory: string) {
  const home = mkdtempSync(join(directory, 'thin-'));
  const tree = writeSourceTree(join(home, 'in'), row.files, row.fileSize);
  const link = await startShapedLink(row.shape);
  const store = await (row.protocol === 's3' ? startFarS3(link.onServer, home) : startFarSftp(link.onServer));
  const [program, ...args] = [...link.onClient, ...(await CLIENTS[name](row, tree.root, store, home))];
  await untilQuiet(tree);
  await turnToStart(() => delay(START_SPACING_MS));

  const startedAt = Date.now();
  const elapsed = () => (Date.now() - startedAt) / 1000;
  const client = start(program!, args, { env: { ...process.env, ...store.env } });
  try {
    let peak = 0;
    while (
      client.isRunning() &&
      elapsed() < limitSeconds(row) &&
      !(row.allowance && listTree(tree.root).length === 0)
    ) {
      peak = Math.max(peak, peakMiB(client));
      await Promise.race([client.exited, delay(200)]);
    }
    const seconds = elapsed();
    const allowance = row.allowance && (await compareAllowance(link, home));
    const { up, down } = await link.traffic();
    await client.stop('SIGKILL');
    const { objects, arrivals, requests } = await store.report();
    const whole = [...tree.files].filter(([path, facts]) => isDeepStrictEqual(objects.get(path), facts)).length;
    const secondsEach = (8 * row.fileSize) / row.shape.bitsPerSecond;
    const first = (arrivals[0]! - startedAt) / 1000;
    const { code } = await client.exited;
    if (client.output() && (code || whole < row.files)) console.log(`${name}: ${client.output().slice(-1500)}`);
    return {
      client: name,
      files: `${whole}/${row.files}`,
      s: `${seconds < limitSeconds(row) ? '' : 'stopped at '}${seconds.toFixed(1)}`,
      'link to files': `${((100 * whole * secondsEach) / seconds).toFixed(1)}%`,
      'kB up': (up.delivered / 1000).toFixed(0),
      'kB down': (down.delivered / 1000).toFixed(0),
      'kB dropped': ((up.offered - up.delivered) / 1000).toFixed(0),
      requests: String(requests ?? '-'),
      'first file s': whole ? `${first.toFixed(1)} (${(first / secondsEach).toFixed(1)} x own)` : '-',
      'peak MiB': peak.toFixed(0),
      ...(allowance && { allowance }),
    };
  } finally {
    await client.stop('SIGKILL');
    await store.stop();
    await link.stop();
  }
}

/** Runs each client once, `links` of them at a time, and prints each row as it ends. */
export async function measureThin(names: string[], options: { clients: RegExp; links: number }, directory: string) {
  const limit = pLimit(options.links);
  const measureRow = async (name: string) => {
    const row = THIN_ROWS[name]!;
    const all = Object.keys(CLIENTS).slice(0, row.allowance ? 1 : undefined) as (keyof typeof CLIENTS)[];
    const clients = all.filter((client) => options.clients.test(client));
    if (clients.length === 0) return;
    const results = await limit.map(clients, (client) => measureClient(row, client, directory));
    console.log(`\n${name}: ${row.files} x ${row.fileSize / 1000} kB, ${describeShape(row.shape)}\n`);
    printTable(results);
  };
  await Promise.all(names.map(measureRow));
}
