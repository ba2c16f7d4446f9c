import type { Range, Upload } from '../engine/destination.ts';
import { exceedsOneRequest, pieceSize } from './checkpoints.ts';

/** What a store allows. */
export interface PartLimits {
  readonly minBytes: number;
  readonly maxBytes: number;
  readonly maxCount: number;
}

/** Runs of equal parts, in order. The file's end cuts the last part short. */
export type Layout = readonly (readonly [count: number, bytes: number])[];

/** How far a file that goes in parts has got. */
export interface Parts {
  readonly layout: Layout;
  /** What the store calls each part. Empty or missing until it is acknowledged. */
  readonly tags: readonly string[];
}

/** After this many setbacks, parts beyond a gap are given up so that the gap can be cut smaller. */
const SETBACKS_TO_RECUT_GAPS = 3;
/** The link may prove to have room for another part long before one ends. */
const ASK_AGAIN_MS = 100;

/** Cuts a file into parts of about `wanted` bytes. The first `keep` parts of an earlier layout stay as they were. */
export function layOut(limits: PartLimits, size: number, wanted: number, earlier: Layout = [], keep = 0): Layout {
  const { minBytes, maxBytes, maxCount } = limits;
  const runs: [number, number][] = [];
  let [parts, left] = [0, size];
  const add = (count: number, bytes: number): void => {
    const last = runs.at(-1);
    if (last?.[1] === bytes) last[0] += count;
    else if (count > 0) runs.push([count, bytes]);
    parts += count;
    left -= count * bytes;
  };
  for (const [count, bytes] of earlier) add(Math.min(count, keep - parts), bytes);
  if (left > 0) {
    const bytes = Math.ceil(Math.max(Math.min(wanted, maxBytes), minBytes, left / (maxCount - parts)));
    add(Math.ceil(left / bytes), bytes);
  }
  return runs;
}

export function rangesOf(layout: Layout, size: number): Range[] {
  let end = 0;
  return layout.flatMap(([count, bytes]) =>
    Array.from({ length: count }, () => ({ start: end, end: (end = Math.min(end + bytes, size)) })),
  );
}

export function needsParts({ minBytes, maxBytes }: PartLimits, upload: Upload, thresholdBytes: number): boolean {
  return upload.checkpoint !== undefined || exceedsOneRequest(upload, minBytes, Math.min(thresholdBytes, maxBytes));
}

/**
 * Plans the parts that follow the acknowledged ones. Some stores want all of one size, so an earlier size changes only
 * if the link is known to need a smaller one.
 */
export function plan(limits: PartLimits, upload: Upload, partBytes: number, earlier?: Parts): Parts {
  const { content, setbacks, pieceBytes } = upload;
  const { layout = [], tags = [] } = earlier ?? {};
  const gap = tags.indexOf('');
  const gapRange = rangesOf(layout, content.size)[gap];
  const before = layout.at(-1)?.[1];
  const stillFits = before !== undefined && before <= (pieceBytes ?? Infinity);
  const bytes = stillFits ? before : Math.max(limits.minBytes, pieceSize(upload, limits.minBytes, before ?? partBytes));
  const gapIsTooWide = gapRange && setbacks >= SETBACKS_TO_RECUT_GAPS && gapRange.end - gapRange.start > bytes;
  const kept = gapIsTooWide ? tags.slice(0, gap) : tags;
  return { tags: kept, layout: layOut(limits, content.size, bytes, layout, kept.length) };
}

export function saveParts<Checkpoint extends Parts>(upload: Upload<Checkpoint>, checkpoint: Checkpoint): Promise<void> {
  const acknowledged = rangesOf(checkpoint.layout, upload.content.size).filter((_, index) => checkpoint.tags[index]);
  const bytes = acknowledged.reduce((sum, { start, end }) => sum + end - start, 0);
  return upload.save(checkpoint, bytes);
}

/**
 * Sends the missing parts, several at once, and saves each one's tag with whatever else `send` has learned.
 * After a failure no new part starts, but those under way may finish: what they gain is kept.
 * Where parts may differ in size, `recut` lays out anew all but the first `keep`.
 */
export async function sendParts<Checkpoint extends Parts>(
  upload: Upload<Checkpoint>,
  opened: Checkpoint,
  maxConcurrent: number,
  send: (range: Range, index: number) => Promise<{ tag: string; learned?: Partial<Checkpoint> }>,
  recut?: (layout: Layout, keep: number) => Layout,
): Promise<Checkpoint> {
  const failures: unknown[] = [];
  const running = new Set<Promise<unknown>>();
  let checkpoint = opened;
  let wake: (() => void) | undefined;

  const sendPart = async (range: Range, index: number): Promise<void> => {
    const { tag, learned } = await send(range, index);
    const length = Math.max(checkpoint.tags.length, index + 1);
    const tags = Array.from({ length }, (_, at) => (at === index ? tag : (checkpoint.tags[at] ?? '')));
    checkpoint = { ...checkpoint, ...learned, tags };
    await saveParts(upload, checkpoint);
  };
  const hasRoomFor = ({ start, end }: Range): boolean =>
    running.size === 0 || running.size < Math.min(maxConcurrent, upload.piecesAtOnce(end - start));

  for (let index = 0; ; index++) {
    if (opened.tags[index]) continue;
    if (recut && index >= opened.tags.length) checkpoint = { ...checkpoint, layout: recut(checkpoint.layout, index) };
    const range = rangesOf(checkpoint.layout, upload.content.size)[index];
    if (!range) break;
    while (!hasRoomFor(range)) {
      await new Promise<void>((resolve) => setTimeout((wake = resolve), ASK_AGAIN_MS).unref());
    }
    if (failures.length > 0) break;
    const sending = sendPart(range, index)
      .catch((error: unknown) => failures.push(error))
      .finally(() => {
        running.delete(sending);
        wake?.();
      });
    running.add(sending);
  }
  await Promise.all(running);
  if (failures.length > 0) throw failures[0];
  return checkpoint;
}
