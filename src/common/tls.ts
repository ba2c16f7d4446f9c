import tls, { type ConnectionOptions, type SecureContext, type SecureContextOptions, type TLSSocket } from 'node:tls';

/** Browsers and Go ask for this one first too. It costs both ends less than Node's first choice. */
const FIRST = 'TLS_AES_128_GCM_SHA256';

/** Offers the ciphers that Node is set to offer, and no others. */
export function secureContextFor(options: Pick<SecureContextOptions, 'ca' | 'ecdhCurve'>): SecureContext {
  const ciphers = tls.DEFAULT_CIPHERS.split(':').sort((a, b) => Number(b === FIRST) - Number(a === FIRST));
  return tls.createSecureContext({ ...options, ciphers: ciphers.join(':') });
}

/** Connects, and offers to resume a session. Given one as an option, Node would parse its certificate twice. */
export function connectResuming(options: ConnectionOptions, session: Buffer | undefined): TLSSocket {
  // Over a socket that is connected already, the handshake starts at once.
  if (options.socket || !session) return tls.connect({ ...options, session });
  const socket = tls.connect(options) as TLSSocket & { setSession(session: Buffer): void };
  socket.setSession(session);
  return socket;
}
