import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { LastGood, type LastRun } from '../app/config/last-good.ts';
import { messageOf } from '../common/errors.ts';
import { COMPONENT_NAME } from '../common/product.ts';
import { printable } from '../common/text.ts';

/** Where the Java nucleus and nucleus lite are installed by default. */
const GREENGRASS_ROOTS = ['/greengrass/v2', '/var/lib/greengrass'];

export function defaultStateDirectory(): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state'), 'file-replicator');
}

/** Where a running component is looked for, in order. */
export function usualStateDirectories(): string[] {
  return [defaultStateDirectory(), ...GREENGRASS_ROOTS.map((root) => join(root, 'work', COMPONENT_NAME))];
}

/** The directory that was named, or else the first of the usual ones in which the component has run. */
export async function findState(named?: string): Promise<{ stateDirectory: string; lastRun?: LastRun }> {
  const used = (directory: string): boolean => existsSync(new LastGood(directory).path);
  const stateDirectory = resolve(named ?? usualStateDirectories().find(used) ?? defaultStateDirectory());
  const lastRun = await new LastGood(stateDirectory).read().catch((error: unknown) => {
    console.error(printable(`Note: cannot tell how the component last ran: ${messageOf(error)}`));
    return undefined;
  });
  return { stateDirectory, lastRun };
}
