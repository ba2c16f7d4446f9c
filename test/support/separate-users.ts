/** Runs before each test file that keeps the users of `users.ts` apart. */
import { inject } from 'vitest';

const installation = inject('installation');
if (installation) {
  process.env.TEST_INSTALLATION = installation;
  // The group that the users share may write to whatever directory a test makes.
  process.umask(0o002);
}
