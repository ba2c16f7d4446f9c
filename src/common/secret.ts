import { CredentialCache, type CredentialSource } from './credential-cache.ts';

/** As written in a configuration. `field` picks one member of a secret that is a JSON object. */
export interface SecretReference {
  readonly $secret: string;
  readonly field?: string;
}

/** Gives a secret's text. `refresh` bypasses caches, because the previous value was rejected. */
export type SecretReader = (name: string, refresh: boolean) => Promise<string>;

/** A secret that cannot be read or has the wrong shape: an outage of whatever needs it. Never holds the value. */
export class SecretError extends Error {}

/** One string, such as a password, that is written in place or referred to. */
export function textSecret(written: string | SecretReference, read: SecretReader): CredentialCache<string> {
  return new CredentialCache((refresh) =>
    typeof written === 'string' ? Promise.resolve(written) : readText(written, read, refresh),
  );
}

export interface CredentialShape<Key extends string> {
  /** The authentication methods. A secret must hold every member of one of them. */
  readonly anyOf: readonly (readonly Key[])[];
  readonly optional?: readonly Key[];
}

export type Credentials<Key extends string> = Partial<Record<Key, string>>;

/**
 * An egress's inline credentials, or the members of its `credentials` secret. With a secret, only `username` and the
 * optional fields may still come from inline, so that an inline token cannot override the secret's password.
 */
export function egressCredentials<const Key extends string>(
  egress: { readonly credentials?: SecretReference },
  read: SecretReader,
  { anyOf, optional = [] }: CredentialShape<Key>,
): CredentialSource<Credentials<Key>> {
  const keys = [...anyOf.flat(), ...optional];
  const reference = egress.credentials;
  if (!reference) return () => Promise.resolve(pick(egress, keys));
  const inlineKeys = keys.filter((key) => key === 'username' || optional.includes(key));
  return async (refresh) => {
    const members = parseMembers(reference.$secret, await readText(reference, read, refresh));
    const credentials = { ...pick(egress, inlineKeys), ...pick(members, keys) };
    if (anyOf.some((way) => way.every((key) => credentials[key]))) return credentials;
    const ways = anyOf.map((way) => way.join(' and ')).join(', or ');
    throw new SecretError(`The secret ${reference.$secret} must hold ${ways}, as text`);
  };
}

/** `egressCredentials`, cached. */
export function egressSecret<const Key extends string>(
  egress: { readonly credentials?: SecretReference },
  read: SecretReader,
  shape: CredentialShape<Key>,
): CredentialCache<Credentials<Key>> {
  return new CredentialCache(egressCredentials(egress, read, shape));
}

async function readText({ $secret, field }: SecretReference, read: SecretReader, refresh: boolean): Promise<string> {
  const text = await read($secret, refresh);
  if (field === undefined) return text;
  const member = pick(parseMembers($secret, text), [field])[field];
  if (typeof member !== 'string') throw new SecretError(`The secret ${$secret} must hold ${field}, as text`);
  return member;
}

function parseMembers(name: string, text: string): object {
  try {
    // Trimming also removes a byte order mark.
    const value: unknown = JSON.parse(text.trim());
    if (typeof value === 'object' && value !== null) return value;
  } catch {
    // The parser's message quotes the text, so it is not passed on, even as a cause.
  }
  throw new SecretError(`The secret ${name} is not a JSON object`);
}

function pick<Key extends string>(members: object, keys: readonly Key[]): Credentials<Key> {
  const wanted = Object.entries(members).filter(
    ([key, value]) => keys.includes(key as Key) && typeof value === 'string',
  );
  return Object.fromEntries(wanted) as Credentials<Key>;
}
