import { inBackground } from '../common/wait.ts';
import type { Upload } from '../engine/destination.ts';

/**
 * Returns a `save` for checkpoints that only record progress. It waits for the previous save instead of its own, so the
 * next chunk is sent while the store commits. A crash in between resumes one chunk earlier.
 */
export function progressSaver<Checkpoint>(upload: Upload<Checkpoint>): Upload<Checkpoint>['save'] {
  let saving: Promise<void> | undefined;
  return async (checkpoint, acknowledged) => {
    const before = saving;
    saving = inBackground(upload.save(checkpoint, acknowledged));
    await before;
  };
}

/** Halves a size or a count for each attempt that made no progress, so that a poor link can reach a checkpoint. */
export function shrink(amount: number, setbacks: number, floor: number): number {
  return Math.max(floor, Math.floor(amount / 2 ** setbacks));
}
