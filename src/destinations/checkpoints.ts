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

/** With nothing known of the link, a file is cut into about this many pieces. */
const PIECES = 64;

/**
 * The size of an upload's next part or chunk. It is the setting, or the protocol's least times a power of two, so that
 * a small change in the measured rate changes nothing.
 */
export function pieceSize({ pieceBytes, content }: Upload, least: number, setting: number): number {
  const wanted = pieceBytes ?? content.size / PIECES;
  return wanted >= setting
    ? setting
    : Math.min(setting, least * 2 ** Math.max(0, Math.floor(Math.log2(wanted / least))));
}

/** Whether a file is too large for one request, by the setting and by what is known of the link. */
export function exceedsOneRequest({ pieceBytes = Infinity, content }: Upload, least: number, setting: number): boolean {
  return content.size > Math.min(setting, Math.max(least, pieceBytes));
}
