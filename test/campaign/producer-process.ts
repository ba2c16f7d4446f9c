/**
 * The process that holds the producers' files open, as the producer's user. The test waits for each call that it
 * passes on, so the oracle is never behind what is on disk.
 */
import fs from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { run, start, waitFor } from '../support/processes.ts';
import { scratch } from '../support/scratch.ts';
import { AS_PRODUCER, NODE } from '../support/users.ts';
import { receive, send } from './pipes.mjs';

const CALLS = [
  ...(['openSync', 'readFileSync', 'writeFileSync', 'ftruncateSync', 'closeSync'] as const),
  ...(['mkdirSync', 'linkSync', 'renameSync', 'unlinkSync', 'utimesSync'] as const),
];

export type ProducerFs = Pick<typeof fs, (typeof CALLS)[number]>;

/** Copies a script of the campaign into a directory, since other users may be unable to enter the checkout. */
export function copyScript(name: string, directory: string) {
  fs.writeFileSync(join(directory, name), fs.readFileSync(join(import.meta.dirname, name)));
  return join(directory, name);
}

export async function startProducerProcess() {
  const cwd = scratch();
  await run('mkfifo', ['calls', 'answers'], { cwd });
  copyScript('pipes.mjs', cwd);
  const producer = start(AS_PRODUCER, [NODE, copyScript('producer.mjs', cwd)], { cwd });
  await waitFor(producer, 'it was ready', () => producer.stdout() !== '');
  const [calls, answers] = [fs.openSync(join(cwd, 'calls'), 'w'), fs.openSync(join(cwd, 'answers'), 'r')];
  onTestFinished(async () => {
    await producer.stop('SIGKILL');
    for (const pipe of [calls, answers]) fs.closeSync(pipe);
  });

  function call(name: string, ...args: unknown[]) {
    send(calls, [name, args]);
    const { result, failure } = receive<{ result?: unknown; failure?: object }>(answers);
    if (failure) throw Object.assign(new Error(), failure);
    return result;
  }
  return Object.fromEntries(CALLS.map((name) => [name, call.bind(null, name)])) as ProducerFs;
}
