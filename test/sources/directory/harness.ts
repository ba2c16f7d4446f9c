import { expect, onTestFinished } from 'vitest';
import { join } from 'node:path';
import type { IngressSettings } from '../../../src/config/settings.ts';
import type { LiveIntake, ScanReport } from '../../../src/engine/source.ts';
import { sameVersion, type Version } from '../../../src/engine/version.ts';
import { DirectorySource } from '../../../src/sources/directory/source.ts';
import { scratch, writeTree } from '../../support/scratch.ts';

class RecordingIntake implements LiveIntake {
  closedFiles = { has: () => false, add() {} };
  offers = new Map<string, { version: Version; foundAt: number; at: number }>();
  reports: ScanReport[] = [];
  reclaimed: string[] = [];
  backedUp = false;

  knows(path: string, version: Version) {
    const offer = this.offers.get(path);
    return offer !== undefined && sameVersion(offer.version, version);
  }
  offer(path: string, version: Version, foundAt: number): undefined {
    this.offers.set(path, { version, foundAt, at: performance.now() });
  }
  writerGraceMs = 86_400_000;
  claims = () => false;
  finished() {}
  superseded() {}
  async room() {}
  async reclaim(path: string) {
    this.reclaimed.push(path);
  }
  async requireMounted() {}
  scanned(report: ScanReport) {
    this.reports.push(report);
  }
}

/** A source on a new directory holding `files`. Unless a test says otherwise, no periodic scan comes to its aid. */
export function sourceOn(
  files: Record<string, string>,
  settings: Partial<IngressSettings> = {},
  excluded: string[] = [],
) {
  const root = join(scratch(), 'in');
  writeTree(root, files);
  const intake = new RecordingIntake();
  const ingress: IngressSettings = {
    path: root,
    recursive: true,
    include: [],
    exclude: [],
    tempNames: ['*.tmp', '.*'],
    claim: false,
    rescanSecs: 3600,
    readiness: { strategy: 'rename' },
    ...settings,
  };
  const source = new DirectorySource(ingress, { root, excludedDirs: excluded.map((path) => join(root, path)) }, intake);
  onTestFinished(() => source.stop());
  return {
    root,
    intake,
    source,
    at: (path: string) => join(root, path),
    offered: () => [...intake.offers.keys()].sort(),
    report: () => intake.reports.at(-1)!,
    /** Resolves after the scan that follows subscribing, so that only events can find later files. */
    async watching() {
      const scans = intake.reports.length;
      source.watch();
      await expect.poll(() => intake.reports.length).toBe(scans + 2);
    },
  };
}
