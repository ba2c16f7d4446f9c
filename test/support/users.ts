/**
 * On a device the component and the producers are different unprivileged users, who share a group and the directories.
 * The end-to-end tests and the campaign arrange the same when they run as root. Otherwise all are the current user.
 */
import { chmodSync, chownSync } from 'node:fs';
import { join } from 'node:path';

/** Where `install.ts` has put what those users run. It is set only where the users are separate. */
export const INSTALLATION = process.env.TEST_INSTALLATION;
export const SEPARATE_USERS = INSTALLATION !== undefined;

/** Bare ids, which need no account. */
export const COMPONENT_UID = 61_001;
export const PRODUCER_UID = 61_002;
export const SHARED_GID = 61_000;

/** A Node that both users can run. */
export const NODE = INSTALLATION ? join(INSTALLATION, 'node') : process.execPath;

/** Each of these goes before a command to run it as that user, with the same process id. */
export const AS_COMPONENT = INSTALLATION ? join(INSTALLATION, 'as-component') : 'env';
export const AS_PRODUCER = INSTALLATION ? join(INSTALLATION, 'as-producer') : 'env';

function giveTo(uid: number, path: string) {
  if (SEPARATE_USERS) chownSync(path, uid, SHARED_GID);
  return path;
}

export const giveToComponent = (path: string) => giveTo(COMPONENT_UID, path);
export const giveToProducer = (path: string) => giveTo(PRODUCER_UID, path);

/** Lets both users write in a directory, and in those that a test or a producer makes below it. */
export function share(directory: string) {
  if (SEPARATE_USERS) chmodSync(giveToProducer(directory), 0o2775);
  return directory;
}
