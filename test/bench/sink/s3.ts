import { crc32c } from '@node-rs/crc32';
import { createHash, hash, randomUUID } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { CHECK_NAME } from '../../../src/destinations/condition-check.ts';
import { crcBytes, joinCrcs } from './crc.ts';
import { ChunkDecoder, type Exchange, type Headers, type Reply, type Request } from './http.ts';

const CHECKSUM = 'x-amz-checksum-crc32c';
const SHA256 = 'x-amz-checksum-sha256';
const CHECKSUM_ALGORITHM = 'x-amz-checksum-algorithm';
const CHECKSUM_TYPE = 'x-amz-checksum-type';
const MIN_PART_SIZE = 5 * 2 ** 20;
const LAST_MODIFIED = new Date().toUTCString();

interface Content {
  size: number;
  crc: number;
  /** Empty unless the sink keeps bytes. */
  pieces: Buffer[];
}

/** `headers` is what a HEAD reports. */
type Stored = Content & { headers: Headers };

/**
 * One S3 bucket that keeps each object's size and CRC32C. It checks no signature and, unless it keeps the bytes too,
 * computes no MD5 or SHA-256, so a byte costs it the same whichever client sent it.
 */
export class S3Sink {
  readonly objects = new Map<string, Stored>();
  readonly uploads = new Map<string, { headers: Headers; parts: Map<number, Stored> }>();
  readonly arrivals: number[] = [];

  constructor(
    private readonly onContent: (bytes: Buffer) => void,
    private readonly keepsBytes = false,
  ) {}

  begin(request: Request): Exchange {
    const content: Content = { size: 0, crc: 0, pieces: [] };
    let text = '';
    const absorb = (bytes: Buffer) => {
      content.size += bytes.length;
      content.crc = crc32c(bytes, content.crc);
      if (this.keepsBytes) content.pieces.push(bytes);
      if (request.method === 'POST') text += bytes.toString();
      else this.onContent(bytes);
    };
    const chunks = request.headers['x-amz-decoded-content-length'] ? new ChunkDecoder(absorb) : undefined;

    return {
      write: chunks ? (bytes) => chunks.write(bytes) : absorb,
      end: () => {
        if (chunks) {
          const whole = chunks.done && content.size === Number(request.headers['x-amz-decoded-content-length']);
          if (!whole) return refusal(400, 'IncompleteBody');
          Object.assign(request.headers, chunks.trailers);
        }
        return this.#answer(request, content, text);
      },
    };
  }

  #answer({ method, target, headers }: Request, content: Content, text: string): Reply {
    const [path, search] = target.split('?') as [string, string?];
    const key = decodeURIComponent(path.replace(/^\/[^/]*\/?/, ''));
    const query = search ? new URLSearchParams(search) : undefined;
    const uploadId = query?.get('uploadId');

    if (!key) {
      if (method === 'PUT' || method === 'HEAD') return { status: 200 };
      // Every run starts on an empty bucket, which is when clients list it.
      const listing = method === 'GET' && !query?.has('uploads') && this.objects.size === 0;
      if (listing) return document('ListBucketResult', { IsTruncated: 'false' });
    } else if (uploadId) {
      const upload = this.uploads.get(uploadId);
      if (!upload) return refusal(404, 'NoSuchUpload');
      if (method === 'PUT') return store(upload.parts, Number(query!.get('partNumber')), headers, content);
      if (method === 'POST') return this.#complete(key, uploadId, headers, text);
      if (method === 'DELETE' && this.uploads.delete(uploadId)) return { status: 204 };
    } else if (method === 'PUT') {
      const reply = this.#refuseIfTaken(key, headers) ?? store(this.objects, key, headers, content);
      if (reply.status === 200 && !key.endsWith(CHECK_NAME)) this.arrivals.push(Date.now());
      return reply;
    } else if (method === 'POST' && query?.has('uploads')) {
      return this.#createUpload(headers);
    } else if (method === 'DELETE' && key.endsWith(CHECK_NAME)) {
      this.objects.delete(key);
      return { status: 204 };
    } else if (method === 'HEAD') {
      const object = this.objects.get(key);
      if (!object) return refusal(404, 'NoSuchKey');
      const facts = { 'content-length': String(object.size), 'last-modified': LAST_MODIFIED };
      return { status: 200, headers: { ...object.headers, ...facts } };
    }
    return refusal(403, 'AccessDenied');
  }

  /** Writes the kept bytes of each object to a file named by its key. */
  writeTo(directory: string) {
    for (const [key, { pieces }] of this.objects) {
      const path = join(directory, key);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, Buffer.concat(pieces));
    }
  }

  #refuseIfTaken(key: string, headers: Headers) {
    return headers['if-none-match'] === '*' && this.objects.has(key) ? refusal(412, 'PreconditionFailed') : undefined;
  }

  #createUpload(headers: Headers): Reply {
    const UploadId = randomUUID();
    const algorithm = headers[CHECKSUM_ALGORITHM];
    const type = algorithm && (headers[CHECKSUM_TYPE] ?? 'COMPOSITE');
    this.uploads.set(UploadId, { headers: { ...metadata(headers), [CHECKSUM_TYPE]: type }, parts: new Map() });
    const created = document('InitiateMultipartUploadResult', { UploadId });
    return { ...created, headers: { ...created.headers, [CHECKSUM_ALGORITHM]: algorithm, [CHECKSUM_TYPE]: type } };
  }

  #complete(key: string, uploadId: string, headers: Headers, manifest: string): Reply {
    const upload = this.uploads.get(uploadId)!;
    const listed = [...manifest.matchAll(/<PartNumber>(\d+)/g)].map(([, number]) => upload.parts.get(Number(number)));
    if (!listed.every((part) => part !== undefined)) return refusal(400, 'InvalidPart');
    if (listed.slice(0, -1).some((part) => part.size < MIN_PART_SIZE)) return refusal(400, 'EntityTooSmall');

    const crc = joinCrcs(listed);
    const type = upload.headers[CHECKSUM_TYPE];
    const composite = `${base64(crc32c(Buffer.concat(listed.map((part) => crcBytes(part.crc)))))}-${listed.length}`;
    const sha256s = listed.map((part) => Buffer.from(part.headers[SHA256] ?? '', 'base64'));
    const sha256 = sha256s[0]!.length
      ? `${hash('sha256', Buffer.concat(sha256s), 'base64')}-${listed.length}`
      : undefined;
    const checksum = sha256 ? undefined : type && (type === 'COMPOSITE' ? composite : base64(crc));
    const claimed = headers[CHECKSUM];
    if (claimed && claimed.split('-')[0] !== checksum?.split('-')[0]) return refusal(400, 'BadDigest');
    const taken = this.#refuseIfTaken(key, headers);
    if (taken) return taken;

    const partTags = listed.map((part) => part.headers.etag!.slice(1, -1)).join('');
    const etag = `"${createHash('md5').update(partTags, 'hex').digest('hex')}-${listed.length}"`;
    this.uploads.delete(uploadId);
    this.objects.set(key, {
      size: listed.reduce((sum, part) => sum + part.size, 0),
      crc,
      pieces: listed.flatMap((part) => part.pieces),
      headers: { ...upload.headers, etag, [CHECKSUM]: checksum, [SHA256]: sha256 },
    });
    this.arrivals.push(Date.now());
    const checksums = { ChecksumCRC32C: checksum, ChecksumSHA256: sha256, ChecksumType: type };
    return document('CompleteMultipartUploadResult', { ETag: etag, ...checksums });
  }
}

function store<Key>(into: Map<Key, Stored>, key: Key, headers: Headers, content: Content): Reply {
  const { crc, pieces } = content;
  const checksum = headers[CHECKSUM];
  if (checksum && checksum !== base64(crc)) return refusal(400, 'BadDigest');
  // A client that compares an MD5 or a SHA-256 has sent it, and is taken at its word.
  const md5 = pieces.length ? hash('md5', Buffer.concat(pieces), 'base64') : headers['content-md5'];
  const etag = `"${md5 ? Buffer.from(md5, 'base64').toString('hex') : crc.toString(16).padStart(32, '0')}"`;
  const receipt = { etag, [CHECKSUM]: checksum, [SHA256]: headers[SHA256], [CHECKSUM_TYPE]: checksum && 'FULL_OBJECT' };
  into.set(key, { ...content, headers: Object.assign(metadata(headers), receipt) });
  return { status: 200, headers: receipt };
}

function metadata(headers: Headers) {
  const kept: Headers = {};
  for (const name in headers) if (name.startsWith('x-amz-meta-')) kept[name] = headers[name];
  return kept;
}

function base64(crc: number) {
  return crcBytes(crc).toString('base64');
}

function document(root: string, fields: Headers, status = 200): Reply {
  const elements = Object.entries(fields).map(([name, value]) => (value ? `<${name}>${value}</${name}>` : ''));
  return { status, headers: { 'content-type': 'application/xml' }, body: `<${root}>${elements.join('')}</${root}>` };
}

function refusal(status: number, code: string) {
  return document('Error', { Code: code, Message: code }, status);
}
