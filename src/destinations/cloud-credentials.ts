import { CredentialCache, type CredentialSource } from '../common/credential-cache.ts';
import { messageOf } from '../common/errors.ts';
import { Fault } from '../engine/destination.ts';

/** A cache of a cloud's credentials, which may expire. A failure to get them is an outage. */
export function cloudCredentials<Credentials extends object & { readonly expiration?: Date }>(
  cloud: string,
  source: CredentialSource<Credentials>,
): CredentialCache<Credentials> {
  const asOutage = (cause: unknown): never => {
    const denied = cause instanceof Fault && cause.denied;
    throw new Fault('outage', `Cannot get ${cloud} credentials: ${messageOf(cause)}`, { cause, denied });
  };
  return new CredentialCache(
    (refresh) => source(refresh).catch(asOutage),
    ({ expiration }) => expiration,
  );
}
