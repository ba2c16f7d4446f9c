import { log } from '../../common/log.ts';
import { Fault, type Upload } from '../../engine/destination.ts';
import type { HttpReply } from '../../http/client.ts';
import { cannotVerify } from '../read-back.ts';
import { answered, HttpError, succeeded } from './errors.ts';
import { sha256Match, type Match, type Proof, type Remote, type Lookup } from './remote.ts';

/** The checkpoint of a request that was accepted but not confirmed. It stands for nothing that needs removing. */
export interface Unconfirmed {
  /** While a look-up gives this stamp, the stored file is our upload. */
  readonly stamp: string;
  readonly damaged: boolean;
}

/** Sends a file in one request under its final name. False if that is taken. */
export async function sendWhole(
  remote: Remote,
  upload: Upload,
  earlier: Unconfirmed | undefined,
  { method, proof }: { method: string; proof: Proof },
): Promise<Match | false> {
  const { name, verify } = upload;
  const lookup: Lookup = upload.overwrite && verify === 'none' ? { is: 'blind', why: '' } : await remote.look(name);
  const ours = earlier?.stamp === stampOf(lookup) ? earlier : undefined;
  let verdict: Match | false | string | undefined;

  // Sending again what the server has accepted would prove no more.
  if (!ours || ours.damaged) {
    if (lookup.is === 'blind' && remote.capabilities.unverifiable && verify !== 'none')
      throw cannotVerify(lookup.why, 'none');
    const overwrite = upload.overwrite || (ours !== undefined && lookup.is !== 'absent');
    if (lookup.is === 'present' && !overwrite) return false;
    const guarded = !overwrite && method === 'PUT';
    const headers = { 'want-repr-digest': 'sha-256=10', 'if-none-match': guarded ? '*' : undefined };
    const reply = await remote.send(upload, method, name, { start: 0, end: upload.content.size }, headers);
    if (reply.status === 412 && guarded) return false;
    if (!succeeded(reply)) throw new HttpError(method, reply);
    if (lookup.is === 'blind' && guarded) warnOnce(remote, lookup.why);
    if (verify !== 'none') verdict = await matchesDigest(upload, reply);
  }
  if (verify === 'none') return {};

  verdict ??= lookup.is === 'blind' ? lookup.why : await readBack(remote, upload, proof);
  if (typeof verdict === 'object') return verdict;
  const now = lookup.is === 'blind' ? lookup : await remote.look(name);
  await upload.save({ stamp: stampOf(now), damaged: verdict === false } satisfies Unconfirmed, 0);
  if (verdict === false) {
    throw new Fault('file', `The copy at ${remote.endpoint.locate(name)} does not match the source`, {
      mismatch: true,
    });
  }
  if (now.is === 'blind') remote.capabilities.unverifiable = true;
  throw cannotVerify(verdict, now.is === 'present' && proof !== 'size' ? 'size' : 'none');
}

/** Whether the stored file matches the content, or the reason why it cannot be read. */
async function readBack(remote: Remote, upload: Upload, proof: Proof): Promise<Match | false | string> {
  const verdict = await remote.holds(upload, upload.name, proof);
  return verdict && 'status' in verdict ? answered('reading it back', verdict) : verdict;
}

function stampOf(lookup: Lookup): string {
  return lookup.is === 'present' ? lookup.stamp : lookup.is;
}

/** Undefined if the reply has no digest of the file. That of a reply with a body may be the body's own. */
async function matchesDigest({ content }: Upload, { headers, body }: HttpReply): Promise<Match | false | undefined> {
  const fields = [headers['repr-digest'], headers.digest].join();
  const stated = /\bsha-256=:?([\w+/]{43}=)/i.exec(fields)?.[1];
  if (!stated) return undefined;
  const digest = await content.digest('sha256');
  if (stated === digest.toString('base64')) return sha256Match(digest);
  return body.length > 0 ? undefined : false;
}

function warnOnce({ capabilities, endpoint }: Remote, why: string): void {
  if (capabilities.warned) return;
  capabilities.warned = true;
  log.warn(`${endpoint.address} hides which names are taken (${why}): only If-None-Match guards earlier files there`);
}
