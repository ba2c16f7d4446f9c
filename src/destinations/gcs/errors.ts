import { Fault } from '../../engine/destination.ts';
import type { HttpReply } from '../../http/client.ts';

/** An error reply, classified. Whatever is not about one object is an outage, which costs no file. */
export class GcsError extends Fault {
  readonly status: number;
  /** The name is in use, and we may not replace what has it. */
  readonly taken: boolean;

  constructor(operation: string, { status, body }: HttpReply) {
    const { error } = documentOf(body);
    const said = error instanceof Object && 'message' in error ? String(error.message) : '';
    const message = said.replace(/upload_id=\S+/g, 'upload_id=***').slice(0, 300);
    const mismatch = status === 400 && /match calculated/i.test(message);
    const held = status === 403 && /storage\.objects\.delete|cannot be deleted/.test(message);
    const aboutObject = mismatch || held || status === 413 || (status === 400 && /object name/i.test(message));
    const detail = [`Cloud Storage answered ${operation} with ${status}`, message].filter(Boolean);
    super(aboutObject ? 'file' : 'outage', detail.join(': '), { denied: status === 401 || status === 403, mismatch });
    this.status = status;
    this.taken = status === 412 || held;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is GcsError {
  return error instanceof GcsError && statuses.includes(error.status);
}

/** The members of a JSON reply. A proxy's page has none, which the caller reports. */
export function documentOf(body: Buffer): Record<string, unknown> {
  try {
    return { ...(JSON.parse(body.toString()) as object) };
  } catch {
    return {};
  }
}

/** A captive portal or a misdirected endpoint says 200 to anything. */
export function notFromGoogle(): Fault {
  return new Fault('outage', "The reply is not Cloud Storage's: check endpointUrl and any proxy or portal");
}
