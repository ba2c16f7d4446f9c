import { CommanderError } from 'commander';
import { messageOf, UsageError } from '../common/errors.ts';
import { printable } from '../common/text.ts';
import { allowLongRoundTrips } from '../net/connect.ts';
import { createProgram } from './program.ts';

// A reader that goes away, such as `head` or a restarted logger, is no reason to stop moving files.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => stream.destroy());

// If the event loop empties while a command is still pending, Node would exit with code 0.
process.once('beforeExit', () => report(new Error('The work was left unfinished')));

allowLongRoundTrips();
void createProgram().parseAsync().catch(report).finally(exit);

function report(error: unknown): void {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : 2;
  else {
    console.error(`file-replicator: ${printable(messageOf(error))}`);
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
}

/** Libraries may hold sockets or timers that would keep the process alive. */
function exit(): void {
  process.stdout.write('', () => process.exit());
}
