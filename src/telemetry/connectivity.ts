import { atMost } from '../common/wait.ts';
import type { Settings } from '../config/settings.ts';
import { stat } from '../fs/calls.ts';
import type { Connectivity } from '../protocol/envelope.ts';

const PATIENCE_MS = 2000;

const looking = new Map<string, Promise<boolean>>();

/** For every configured instance, whether its ingress directory is there. */
export async function connectivityOf({
  instances,
  invalid,
}: Pick<Settings, 'instances' | 'invalid'>): Promise<Connectivity[]> {
  const valid = instances.map(async ({ id, ingress: { path } }) => ({
    instance: id,
    connected: (await atMost(PATIENCE_MS, lookOnce(path))) ?? false,
    detail: path,
  }));
  return [...(await Promise.all(valid)), ...invalid.map(({ id }) => ({ instance: id, connected: false }))];
}

/** A share can answer for its volume and still hang on a path. Each further look would tie up another thread. */
function lookOnce(path: string): Promise<boolean> {
  const look = looking.get(path) ?? isDirectory(path).finally(() => looking.delete(path));
  looking.set(path, look);
  return look;
}

async function isDirectory(path: string): Promise<boolean> {
  const [look] = await Promise.allSettled([Promise.resolve(path).then(stat)]);
  return look.status === 'fulfilled' && look.value.isDirectory();
}
