/** The vault file and its cryptography. Binary members are base64. */
import {
  createCipheriv,
  createDecipheriv,
  createHmac,
  hkdfSync,
  randomBytes,
  randomUUID,
  timingSafeEqual,
} from 'node:crypto';

export interface Version {
  readonly version: string;
  readonly createdMs: number;
  readonly ttlSecs?: number | null;
  readonly source: string;
  readonly centralVersionId?: string | null;
  readonly contentType: string;
  readonly nonce: string;
  readonly ciphertext: string;
}

interface Document {
  readonly format: number;
  readonly vaultId: string;
  readonly kek: { provider: string; alg: string; wrapNonce: string; wrappedDek: string };
  readonly secrets: Record<string, { versions: Version[] }>;
  readonly mac: string;
}

type Sealed = Pick<Version, 'nonce' | 'ciphertext'>;

export const KEY_BYTES = 32;
const DOMAIN = 'edgecommons-vault/v1';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** A vault whose key and MAC have been checked. Members that other writers add are kept. */
export class VaultContents {
  /** By stored name. The last version is current. */
  readonly secrets: Map<string, { versions: Version[] }>;

  private constructor(
    private readonly document: Document,
    private readonly dataKey: Buffer,
  ) {
    this.secrets = new Map(Object.entries(document.secrets));
  }

  static create(key: Buffer, provider: string): VaultContents {
    const [vaultId, dataKey] = [randomUUID(), randomBytes(KEY_BYTES)];
    const { nonce, ciphertext } = seal(key, dataKey, `${DOMAIN}/dek-wrap|${vaultId}`);
    const kek = { provider, alg: 'AES-256-GCM', wrapNonce: nonce, wrappedDek: ciphertext };
    return new VaultContents({ format: 1, vaultId, kek, secrets: {}, mac: '' }, dataKey);
  }

  static parse(text: string, key: Buffer): VaultContents {
    const document = explained('it is not a vault of format 1', () => {
      const parsed = JSON.parse(text.trim()) as Document;
      return parsed.format === 1 && typeof parsed.kek.provider === 'string' && parsed;
    });
    const { provider, wrapNonce: nonce, wrappedDek: ciphertext } = document.kek;
    const dataKey = explained(`the key does not open it (it was made with the key provider ${provider})`, () =>
      unseal(key, { nonce, ciphertext }, `${DOMAIN}/dek-wrap|${document.vaultId}`),
    );
    return explained('it is damaged or was altered: its MAC does not match', () => {
      const contents = new VaultContents(document, dataKey);
      return timingSafeEqual(contents.mac(), Buffer.from(document.mac, 'base64')) && contents;
    });
  }

  read(name: string): Buffer | undefined {
    const current = this.secrets.get(name)?.versions.at(-1);
    return current && unseal(this.dataKey, current, this.aad(name, current.version));
  }

  add(name: string, value: Buffer, keepVersions: number): void {
    const earlier = this.secrets.get(name)?.versions ?? [];
    const version = String(Number(earlier.at(-1)?.version ?? 0) + 1).padStart(8, '0');
    const sealed = seal(this.dataKey, value, this.aad(name, version));
    const added = {
      version,
      createdMs: Date.now(),
      source: 'local',
      contentType: 'application/octet-stream',
      ...sealed,
    };
    this.secrets.set(name, { versions: [...earlier, added].slice(-keepVersions) });
  }

  serialise(): string {
    const secrets = Object.fromEntries(this.secrets);
    return `${JSON.stringify({ ...this.document, secrets, mac: this.mac().toString('base64') }, null, 2)}\n`;
  }

  /** The additional authenticated data, which binds a ciphertext to its vault, name and version. */
  private aad(name: string, version: string): string {
    return `${DOMAIN}|${this.document.vaultId}|${name}|${version}`;
  }

  private mac(): Buffer {
    const { vaultId } = this.document;
    const key = hkdfSync('sha256', this.dataKey, vaultId, `${DOMAIN}/mac`, KEY_BYTES);
    const hmac = createHmac('sha256', Buffer.from(key)).update(`${DOMAIN}/mac`);
    const number = (value: number, width: 4 | 8): void => {
      const bytes = Buffer.alloc(8);
      bytes.writeBigUInt64LE(BigInt(value));
      hmac.update(bytes.subarray(0, width));
    };
    const sized = (text: string, encoding: 'utf8' | 'base64' = 'utf8'): void => {
      const bytes = Buffer.from(text, encoding);
      number(bytes.length, 4);
      hmac.update(bytes);
    };

    sized(vaultId);
    number(this.secrets.size, 4);
    for (const [name, { versions }] of [...this.secrets].sort(([a], [b]) => Buffer.from(a).compare(Buffer.from(b)))) {
      sized(name);
      number(versions.length, 4);
      for (const version of versions) {
        sized(version.version);
        number(version.createdMs, 8);
        number(version.ttlSecs ?? 0, 8);
        sized(version.source);
        sized(version.centralVersionId ?? '');
        sized(version.nonce, 'base64');
        sized(version.ciphertext, 'base64');
      }
    }
    return hmac.digest();
  }
}

function seal(key: Buffer, plain: Buffer, aad: string): Sealed {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv('aes-256-gcm', key, nonce).setAAD(Buffer.from(aad));
  const ciphertext = Buffer.concat([cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
  return { nonce: nonce.toString('base64'), ciphertext: ciphertext.toString('base64') };
}

function unseal(key: Buffer, { nonce, ciphertext }: Sealed, aad: string): Buffer {
  const bytes = Buffer.from(ciphertext, 'base64');
  const decipher = createDecipheriv('aes-256-gcm', key, Buffer.from(nonce, 'base64'), { authTagLength: TAG_BYTES });
  decipher.setAAD(Buffer.from(aad)).setAuthTag(bytes.subarray(-TAG_BYTES));
  return Buffer.concat([decipher.update(bytes.subarray(0, -TAG_BYTES)), decipher.final()]);
}

/**
 * Throws `reason` if the step returns false or throws. The original error is dropped: it may quote the file, which
 * might be a key.
 */
function explained<Result>(reason: string, step: () => Result | false): Result {
  let result: Result | false;
  try {
    result = step();
  } catch {
    result = false;
  }
  if (result === false) throw new Error(reason);
  return result;
}
