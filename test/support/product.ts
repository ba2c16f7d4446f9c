import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { start } from './processes.ts';
import { INSTALLATION } from './users.ts';

/** The built command, as `npm run build` leaves it. It runs as the user of the tests, who may be root. */
export const BUILT = join(import.meta.dirname, '../../dist/file-replicator.js');

/** The same command, which runs as the component's user where the users are separate. */
export const PRODUCT = INSTALLATION ? join(INSTALLATION, 'file-replicator') : BUILT;

/** Writes `config` into `directory` and returns the arguments that run it, with the state kept beside it. */
export function runArguments(directory: string, config: object) {
  const path = join(directory, 'config.json');
  writeFileSync(path, JSON.stringify(config, null, 2));
  return ['run', '-c', 'FILE', path, '--state', join(directory, 'state')];
}

/** Executes the command as a shell would, so that its first line takes effect. */
export function startProduct(args: string[], env: NodeJS.ProcessEnv = {}) {
  return start(PRODUCT, args, { env: { ...process.env, ...env } });
}
