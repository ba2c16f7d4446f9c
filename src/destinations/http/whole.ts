import { log } from '../../common/log.ts';
import { Fault, type Upload } from '../../engine/destination.ts';
import type { HttpReply } from '../http-client/client.ts';
import { cannotVerify } from '../read-back.ts';
import { answered, Refusal, succeeded } from './refusal.ts';
import { sha256Match, type Match, type Proof, type Remote, type Sight } from './remote.ts';

/** The checkpoint of a request that was accepted but not confirmed. It stands for nothing that needs removing. */
export interface Unconfirmed {
  /** While the name still looks like this, what is under it is ours. */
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
  const sight: Sight = upload.overwrite && verify === 'none' ? { is: 'blind', why: '' } : await remote.look(name);
  const ours = earlier?.stamp === stampOf(sight) ? earlier : undefined;
  let verdict: Match | false | string | undefined;

  // Sending again what the server has accepted would prove no more.
  if (!ours || ours.damaged) {
    if (sight.is === 'blind' && remote.traits.unprovable && verify !== 'none') throw cannotVerify(sight.why, 'none');
    const overwrite = upload.overwrite || (ours !== undefined && sight.is !== 'absent');
    if (sight.is === 'present' && !overwrite) return false;
    const guarded = !overwrite && method === 'PUT';
    const headers = { 'want-repr-digest': 'sha-256=10', 'if-none-match': guarded ? '*' : undefined };
    const reply = await remote.send(upload, method, name, { start: 0, end: upload.content.size }, headers);
    if (reply.status === 412 && guarded) return false;
    if (!succeeded(reply)) throw new Refusal(method, reply);
    if (sight.is === 'blind' && guarded) warnOnce(remote, sight.why);
    if (verify !== 'none') verdict = await matchesDigest(upload, reply);
  }
  if (verify === 'none') return {};

  verdict ??= sight.is === 'blind' ? sight.why : await readBack(remote, upload, proof);
  if (typeof verdict === 'object') return verdict;
  const now = sight.is === 'blind' ? sight : await remote.look(name);
  await upload.save({ stamp: stampOf(now), damaged: verdict === false } satisfies Unconfirmed, 0);
  if (verdict === false) {
    throw new Fault('file', `The copy at ${remote.endpoint.locate(name)} does not match the source`, {
      mismatch: true,
    });
  }
  if (now.is === 'blind') remote.traits.unprovable = true;
  throw cannotVerify(verdict, now.is === 'present' && proof !== 'size' ? 'size' : 'none');
}

/** Whether the name holds the content, or why there is no telling. */
async function readBack(remote: Remote, upload: Upload, proof: Proof): Promise<Match | false | string> {
  const verdict = await remote.holds(upload, upload.name, proof);
  return verdict && 'status' in verdict ? answered('reading it back', verdict) : verdict;
}

function stampOf(sight: Sight): string {
  return sight.is === 'present' ? sight.stamp : sight.is;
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

function warnOnce({ traits, endpoint }: Remote, why: string): void {
  if (traits.warned) return;
  traits.warned = true;
  log.warn(`${endpoint.address} hides which names are taken (${why}): only If-None-Match guards earlier files there`);
}
