import type { Verbs } from '../../control/dispatch.ts';
import { serveSocket } from '../../control/socket.ts';
import type { Feature } from '../runtime.ts';

/** The verbs are loaded by the first command, which saves memory in a component that gets none. */
export const controlSocket: Feature = async (runtime) => {
  const verbs = async (): Promise<Verbs> => (await import('./verbs.ts')).componentVerbs(runtime);
  return { close: await serveSocket(runtime.stateDirectory, verbs) };
};
