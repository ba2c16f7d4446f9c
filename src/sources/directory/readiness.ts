import type { Stats } from 'node:fs';
import type { Source } from '../../engine/source.ts';
import type { Folder } from './folder.ts';
import type { Survey } from './survey.ts';

export interface Found {
  readonly path: string;
  readonly stats: Stats;
  /** Epoch ms. */
  readonly foundAt: number;
}

/** A scan found the file, or there was a hint that something had just happened to it. */
export type Origin = 'scan' | 'hint';

/** A strategy that tells finished files from those still being written. */
export interface Readiness {
  /** Whether files are waiting that should become ready by the passing of time alone. */
  readonly settling: boolean;
  readonly waiting?: Source['waiting'];
  /** Those of `files`, all in `folder`, that are ready now. */
  select(files: readonly Found[], folder: Folder, origin: Origin, survey: Survey): Promise<readonly Found[]>;
}

/** `rename` and `glob`: the name alone says that a file is finished. */
export const readyAtOnce: Readiness = { settling: false, select: (files) => Promise.resolve(files) };
