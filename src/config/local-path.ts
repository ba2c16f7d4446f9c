import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { fault } from './fault.ts';

/** A scheme, host, user or drive in the first level; a URL that has lost its colon or scheme; a Windows share. */
const REMOTE =
  /^(?:[^/]*:|[^/]+@|(?:s3|gs|az|s?ftps?|https?)\/\/|[^/]+\.(?:amazonaws\.com|googleapis\.com|windows\.net)(?:\/|$)|\\\\)/i;

/** Whether a path was meant for another machine. Taken as a local one, it would put files where nobody looks. */
export function looksRemote(written: string): boolean {
  const [server] = /^\/\/[^/]+/.exec(written) ?? [];
  return server ? !existsSync(server) : REMOTE.test(written);
}

/** Makes a directory's path absolute. `key` names it in an error. */
export function resolveDirectory(written: string, key: string): string {
  if (written.includes('\0')) throw fault(key, 'must not hold a NUL character');
  // A stray space would turn an absolute path into a relative one, and files would land out of sight.
  if (written !== written.trim()) throw fault(key, 'must not start or end with a space');
  if (/^~(\/|$)/.test(written)) throw fault(key, 'starts with ~, which only a shell expands; write the full path');
  if (looksRemote(written)) {
    throw fault(key, 'looks like a remote place, but must be a directory on this device; start it with one / or ./');
  }
  return resolve(written);
}
