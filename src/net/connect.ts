import dns from 'node:dns';
import { setDefaultAutoSelectFamilyAttemptTimeout, type LookupFunction, type Socket } from 'node:net';

/** Enough for a satellite's round trip behind a queue, with one SYN lost. */
const ATTEMPT_MS = 4000;

/**
 * Node does not race a name's addresses: it closes each attempt but the last after 250 ms. This gives them longer, for
 * every client in the process, those of libraries too.
 */
export function allowLongRoundTrips(): void {
  setDefaultAutoSelectFamilyAttemptTimeout(ATTEMPT_MS);
}

/** Tries first the address at which a host last answered, so that a silent one delays only one connection. */
export class AddressOrder {
  private answered: string | undefined;

  /** For the options of a connection. */
  readonly lookup: LookupFunction = (host, options, done) => {
    const rank = ({ address }: dns.LookupAddress): number => Number(address !== this.answered);
    dns.lookup(host, options, (error, found, family) =>
      done(error, Array.isArray(found) ? found.sort((a, b) => rank(a) - rank(b)) : found, family),
    );
  };

  learnFrom(socket: Socket): Socket {
    return socket.once('connect', () => (this.answered = socket.remoteAddress));
  }
}
