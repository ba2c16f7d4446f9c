import { isDeepStrictEqual } from 'node:util';
import pLimit from 'p-limit';
import { messageOf } from '../../common/errors.ts';
import { log } from '../../common/log.ts';
import type { Settings } from '../../config/settings.ts';
import type { OpenFeature, Runtime } from '../runtime.ts';

/** Opens a feature for a part of the settings, and reopens it whenever that part changes. */
export async function followSettings<Part>(
  runtime: Runtime,
  what: string,
  pick: (settings: Settings) => Part,
  open: (part: Part) => Promise<OpenFeature | undefined>,
): Promise<OpenFeature> {
  let current: { part: Part; feature?: OpenFeature } | undefined;
  const serially = pLimit(1);
  const change = async (): Promise<void> => {
    const part = pick(runtime.settings);
    if (current && isDeepStrictEqual(part, current.part)) return;
    await current?.feature?.close();
    current = { part };
    current.feature = await open(part);
  };
  const update = (): Promise<void> =>
    serially(change).catch((error: unknown) => log.error(`${what} failed: ${messageOf(error)}`));
  const unlisten = runtime.onSettings(() => void update());
  await update();
  return {
    async close() {
      unlisten();
      await serially(() => current?.feature?.close());
    },
  };
}
