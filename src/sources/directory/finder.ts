import { join } from 'node:path';
import { isDenied, isMissing, messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import { type Intake, isSetAside } from '../../engine/source.ts';
import { versionOf } from '../../engine/version.ts';
import { decodeName } from '../../fs/byte-names.ts';
import type { Entry } from '../../fs/calls.ts';
import { NotAnswering } from '../../fs/share.ts';
import { Folder, isFile } from './folder.ts';
import { childOf, type Names, parentOf } from './names.ts';
import type { Found, Origin, Readiness } from './readiness.ts';
import { Survey } from './survey.ts';

/** Looks at files, by walking or by path, and offers those that are ready. It does nothing once `signal` aborts. */
export class Finder {
  constructor(
    private readonly root: string,
    private readonly names: Names,
    private readonly readiness: Readiness,
    private readonly intake: Intake,
    private readonly signal: AbortSignal,
  ) {}

  /**
   * With `since` (epoch ms), files are looked at only in directories that have gained or lost a name since then.
   * Never rejects: what goes wrong is in the survey.
   */
  async walk(directory: string, since?: number): Promise<Survey> {
    const survey = new Survey();
    try {
      await this.intake.requireMounted();
      await this.enter(directory, survey, since);
    } catch (error) {
      survey.fail(join(this.root, directory), error);
    }
    return survey;
  }

  /** Judges the files at `paths`, and returns the paths that hold directories to walk. Never rejects. */
  async lookAt(paths: readonly string[]): Promise<string[]> {
    const byParent = new Map<string, string[]>();
    for (const path of paths) {
      const siblings = byParent.get(parentOf(path)) ?? [];
      siblings.push(path);
      byParent.set(parentOf(path), siblings);
    }
    const directories: string[] = [];
    const survey = new Survey();
    for (const [parent, siblings] of byParent) {
      if (this.signal.aborted || !this.names.reaches(parent)) continue;
      try {
        await this.intake.room();
        const folder = await Folder.open(this.root, parent);
        directories.push(...(await this.judge(siblings, folder, 'hint', survey)));
      } catch (error) {
        if (isMissing(error)) continue;
        // A scan reports a directory that is closed to us or does not answer.
        const level = isDenied(error) || error instanceof NotAnswering ? 'debug' : 'warn';
        log[level](`Cannot look in ${join(this.root, parent)}: ${messageOf(error)}`);
      }
    }
    return directories.filter((directory) => this.names.reaches(directory));
  }

  private async enter(directory: string, survey: Survey, since: number | undefined): Promise<void> {
    const folder = await Folder.open(this.root, directory);
    const change = since === undefined ? 'all' : await folder.changeSince(since);
    survey.allLocal &&= folder.local;
    for await (const entries of folder.entries()) {
      await this.intake.room();
      this.signal.throwIfAborted();
      survey.entries += entries.length;
      const { files, asides, directories } = sortEntries(this.names, entries, directory, survey);
      for (const path of asides) await this.intake.reclaim(path);
      if (change !== 'none') await this.judge(files, folder, 'scan', survey);
      for (const path of directories) {
        await this.enter(path, survey, change === 'all' ? undefined : since).catch((error: unknown) => {
          this.signal.throwIfAborted();
          if (isMissing(error)) return;
          survey.passOver(path, 'unreadable');
          survey.fail(join(this.root, path), error);
        });
      }
    }
    survey.directories++;
  }

  /** Offers the ready files among `paths`, which are all in `folder`, and returns those that are directories. */
  private async judge(paths: readonly string[], folder: Folder, origin: Origin, survey: Survey): Promise<string[]> {
    const looks = await folder.look(paths);
    if (this.signal.aborted) return [];
    const unknown: Found[] = [];
    const directories: string[] = [];
    for (const [index, path] of paths.entries()) {
      const look = looks[index];
      if (look instanceof Error) survey.skip(path, 'unreadable');
      else if (look?.isDirectory()) directories.push(path);
      else if (isFile(look) && (origin === 'scan' || !this.names.refuseFile(path))) {
        survey.seen++;
        if (!this.intake.knows(path, look)) unknown.push({ path, stats: look, foundAt: survey.foundAt });
      }
    }
    const ready = await this.readiness.select(unknown, folder, origin, survey);
    survey.notReady += unknown.length - ready.length;
    await this.offer(ready);
    return directories;
  }

  private async offer(files: readonly Found[]): Promise<void> {
    for (const { path, stats, foundAt } of files) {
      if (this.signal.aborted) return;
      const offering = this.intake.offer(path, versionOf(stats), foundAt);
      if (offering) await offering;
    }
  }
}

/** Tells what a directory holds by names and types alone, and notes in `survey` what is skipped. */
export function sortEntries(
  names: Names,
  entries: readonly Entry[],
  directory: string,
  survey: Survey,
): Record<'files' | 'asides' | 'directories', string[]> {
  const [files, asides, directories]: [string[], string[], string[]] = [[], [], []];
  for (const entry of entries) {
    const name = decodeName(entry.name);
    const path = childOf(directory, name);
    if (entry.isDirectory()) {
      const refusal = names.refuseDirectory(path);
      if (refusal) survey.passOver(path, refusal);
      else directories.push(path);
    } else if (!entry.isFile()) {
      survey.skip(path, entry.isSymbolicLink() ? 'link' : 'special');
    } else if (isSetAside(name)) {
      asides.push(path);
    } else {
      const refusal = names.refuseFile(path);
      if (refusal) survey.skip(path, refusal);
      else files.push(path);
    }
  }
  return { files, asides, directories };
}
