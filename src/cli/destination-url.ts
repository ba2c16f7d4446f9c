import { unescape } from 'node:querystring';
import { fileURLToPath } from 'node:url';
import { UsageError } from '../common/errors.ts';
import { looksRemote, resolveDirectory } from '../config/local-path.ts';

const URL_FORMS = [
  's3://BUCKET/PREFIX',
  'az://ACCOUNT/CONTAINER/PREFIX',
  'gs://BUCKET/PREFIX',
  'sftp://USER@HOST/PATH',
  'ftps://USER@HOST/PATH',
  'https://HOST/PATH',
  'http://HOST/PATH',
  'file:///PATH',
];
const LISTED_FORMS = URL_FORMS.map((form) => `\n  ${form}`).join('');

/** The egress settings that a DEST argument stands for. */
export function egressFor(destination: string): Record<string, unknown> {
  const [, scheme, host, path = ''] = /^([a-z][a-z\d+]*):\/\/([^/]*)\/?(.*)$/is.exec(destination) ?? [];
  switch (scheme?.toLowerCase()) {
    case undefined:
      if (destination === '') throw new UsageError('DEST is empty');
      if (looksRemote(destination)) throw new UsageError(adviceFor(destination));
      return { type: 'local', path: resolveDirectory(destination, 'DEST') };
    case 'file':
      return { type: 'local', path: fileURLToPath(destination) };
    case 'http':
    case 'https':
      return { type: 'http', url: destination };
    case 'az': {
      const [container, ...prefix] = path.split('/');
      return { type: 'azure', account: host, container, prefix: prefix.join('/') };
    }
    case 'gs':
      return { type: 'gcs', bucket: host, prefix: path };
    case 'sftp':
    case 'ftps':
      return fileServerFor(destination, path);
    case 's3':
      // As in the AWS command line, the prefix is taken as written: no percent-decoding and no query.
      return { type: 's3', bucket: host, prefix: path };
    default:
      throw new UsageError(`Cannot send to ${scheme ?? ''}://. DEST is a path, or one of:${LISTED_FORMS}`);
  }
}

function adviceFor(destination: string): string {
  const local = 'For a local directory of that name, start it with ./';
  if (/^(\\\\|\/\/|[a-z]:)/i.test(destination)) {
    return 'DEST looks like a Windows share or drive. Mount it, and give the directory where it is mounted';
  }
  const url = urlMeantBy(destination);
  return url
    ? `DEST is not a URL. Did you mean ${url}\n${local}`
    : `DEST looks like a remote place. Write it as one of:${LISTED_FORMS}\n${local}`;
}

/** Reads a URL with a slip in its punctuation, a bucket's ARN, or the form that scp and rsync take. */
function urlMeantBy(destination: string): string | undefined {
  // The answer is printed, so it must not repeat a password.
  if (/:[^/]*@/.test(destination.replace(/^\w+:\/+/, ''))) return undefined;
  const [, scheme, rest = ''] = /^(?:arn:[\w-]+:)?(s3|gs|az|sftp|ftps|https?|file)[:/]+(.*)$/is.exec(destination) ?? [];
  if (scheme) return `${scheme.toLowerCase()}://${/file/i.test(scheme) ? '/' : ''}${rest}`;
  const [, login, path = ''] = /^((?:[^/:@]+@)?[\w.-]+):(?!:|\/\/|\d+\/)(.*)$/s.exec(destination) ?? [];
  return login && `sftp://${login}${path.startsWith('/') ? path : `/~/${path.replace(/^~\/?/, '')}`}`;
}

/** The path is absolute unless it starts with `~/`, and is taken as written, so that it may hold tokens. */
function fileServerFor(destination: string, path: string): Record<string, unknown> {
  const url = URL.parse(destination);
  if (!url) throw new UsageError('DEST is not a valid URL, such as sftp://user@host/directory');
  if (url.password)
    throw new UsageError('Others can read a command line: put the password in FILE_REPLICATOR_PASSWORD');
  return {
    type: url.protocol.slice(0, -1),
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: url.port || undefined,
    username: unescape(url.username) || undefined,
    baseDir: /^(~(\/|$)|$)/.test(path) ? path : `/${path}`,
  };
}

/** The secrets of an egress that the environment gives, where a command line would show them to every user. */
export function secretsFor({ type }: Record<string, unknown>): Record<string, string | undefined> {
  const {
    FILE_REPLICATOR_PASSWORD: password,
    FILE_REPLICATOR_PASSPHRASE: passphrase,
    FILE_REPLICATOR_TOKEN: bearerToken,
  } = process.env;
  if (type === 'sftp') return { password, passphrase };
  if (type === 'http') return { password, bearerToken };
  return type === 'ftps' ? { password } : {};
}
