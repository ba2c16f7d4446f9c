/** A script of its own, run before the store is opened: see store/recovery.ts. */
import { messageOf, UsageError } from '../common/errors.ts';
import { openDatabase, readThrough } from '../store/database.ts';
import { DAMAGED_EXIT_CODE } from '../store/recovery.ts';

/** These are about the device, not the store. */
const NOT_DAMAGE = /permission denied|not permitted|read-only file|no space|too many open|cannot allocate/i;

async function read(path: string): Promise<void> {
  const db = await openDatabase(path);
  readThrough(db);
  await db.close();
}

read(process.argv[2] ?? '').catch((error: unknown) => {
  if (error instanceof UsageError || NOT_DAMAGE.test(messageOf(error))) throw error;
  console.log(error instanceof SyntaxError ? 'an entry is garbled' : messageOf(error));
  process.exitCode = DAMAGED_EXIT_CODE;
});
