import { join } from 'node:path';
import { LOOPBACK } from '../../support/processes.ts';
import type { Certificates } from '../../support/tls.ts';
import { startWorker } from '../../support/worker.ts';

export interface SinkOptions {
  tls?: Certificates;
  /** Added to every reply. Opening a connection is not delayed. */
  roundTripMs?: number;
  port?: number;
  /** A command that runs the sink's process. */
  under?: string[];
  /** A directory into which each report writes the objects' bytes, under their keys. */
  keepIn?: string;
}

export interface SinkReport {
  objects: Map<string, { size: number; crc: number }>;
  /** When each object was stored, by `Date.now()`, the earliest first. */
  arrivals: number[];
  unfinishedUploads: number;
  requests: number;
  /** Bytes received, HTTP headers included, counted from the first. */
  bytesPer100Ms: number[];
  /** Those of them that were the contents of files. */
  fileBytesPer100Ms: number[];
  cpuSeconds: number;
}

export type Sink = Awaited<ReturnType<typeof startSink>>;

/** Starts the S3 sink in a process of its own, which ends with this one. */
export async function startSink(options: SinkOptions = {}) {
  const { ask, stop } = startWorker(join(import.meta.dirname, 'main.ts'), options.under);
  const port = await ask<number>(options);
  return {
    endpoint: `${options.tls ? 'https' : 'http'}://${LOOPBACK}:${port}`,
    bucket: 'bench',
    caPath: options.tls?.caPath,
    /** Whether a request has arrived since the last report. */
    isInUse: () => ask<boolean>({ peek: true }),
    /** What arrived since the last report. The bucket is emptied. */
    takeReport: () => ask<SinkReport>({}),
    stop,
  };
}
