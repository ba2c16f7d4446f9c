import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { ignoreMissing, messageOf, UsageError } from '../../common/errors.ts';
import { COMPONENT_NAME } from '../../common/product.ts';
import type { Settings } from '../../config/settings.ts';
import { VaultContents, KEY_BYTES } from './format.ts';
import { makePrivateDirectory, ownerOf, writePrivateFile, type Owner } from './private-files.ts';

export type VaultSettings = Pick<Settings, 'credentials' | 'thingName'> & Partial<Pick<Settings, 'vaultThing'>>;

export interface Listed {
  readonly thingName: string;
  readonly name: string;
  readonly version: number;
  readonly createdMs: number;
}

const INFIX = `/${COMPONENT_NAME}/`;

/** The encrypted file of secrets. Every call reads it afresh; reading takes no lock and creates nothing. */
export class Vault {
  readonly path: string;
  readonly thingName: string;
  private readonly keyPath: string;
  private readonly provider: string;
  private readonly options: Settings['credentials']['vault'];
  private readonly prefix: string;

  constructor(
    { credentials, thingName, vaultThing = thingName }: VaultSettings,
    private readonly stateDirectory: string,
  ) {
    const { path, keyProvider } = (this.options = credentials.vault);
    this.path = resolve(stateDirectory, path);
    this.keyPath = resolve(stateDirectory, keyProvider.keyPath ?? `${path}.key`);
    this.provider = keyProvider.type ?? 'file';
    this.thingName = vaultThing;
    this.prefix = vaultThing + INFIX;
  }

  /** Throws if no vault could be made or opened with this kind of key. */
  requireSupported(): void {
    if (this.provider === 'file' || this.provider === 'env') return;
    throw new UsageError(`credentials.vault.keyProvider.type ${this.provider} is not supported: use file or env`);
  }

  async get(name: string): Promise<string | undefined> {
    return (await this.load())?.read(this.prefix + name)?.toString();
  }

  /** This component's secrets, whichever thing they were stored for. */
  async list(): Promise<Listed[]> {
    return [...((await this.load())?.secrets ?? [])].flatMap(([stored, { versions }]) => {
      const [at, current] = [stored.indexOf(INFIX), versions.at(-1)];
      if (at < 0 || !current) return [];
      const [thingName, name] = [stored.slice(0, at), stored.slice(at + INFIX.length)];
      return [{ thingName, name, version: Number(current.version), createdMs: current.createdMs }];
    });
  }

  set(name: string, value: string): Promise<void> {
    return this.change((contents) => contents.add(this.prefix + name, Buffer.from(value), this.options.keepVersions));
  }

  /** Removes every version. Tells whether there was one. */
  async remove(name: string): Promise<boolean> {
    if ((await this.get(name)) === undefined) return false;
    await this.change((contents) => contents.secrets.delete(this.prefix + name));
    return true;
  }

  private async load(): Promise<VaultContents | undefined> {
    const text = await readFile(this.path, 'utf8').catch(ignoreMissing);
    if (text === undefined) return undefined;
    const key = await this.readKey();
    try {
      if (!key) throw new Error(`its key file ${this.keyPath} is missing`);
      return VaultContents.parse(text, key);
    } catch (cause) {
      throw new Error(`Cannot open the vault ${this.path}: ${messageOf(cause)}`, { cause });
    }
  }

  private async change(edit: (contents: VaultContents) => void): Promise<void> {
    const owner = await ownerOf([this.stateDirectory, this.path]);
    await makePrivateDirectory(dirname(this.path), owner);
    const release = await (await import('./write-lock.ts')).lockForWriting(this.path);
    try {
      const contents = (await this.load()) ?? (await this.create(owner));
      edit(contents);
      await writePrivateFile(this.path, contents.serialise(), owner);
    } finally {
      await release();
    }
  }

  /** The key is on disk before any vault that needs it. */
  private async create(owner: Owner | undefined): Promise<VaultContents> {
    let key = await this.readKey();
    if (!key) await writePrivateFile(this.keyPath, (key = randomBytes(KEY_BYTES)), owner);
    return VaultContents.create(key, this.provider);
  }

  /** Undefined if the key file is yet to be made. */
  private async readKey(): Promise<Buffer | undefined> {
    this.requireSupported();
    if (this.provider === 'file') {
      const key = await readFile(this.keyPath).catch(ignoreMissing);
      if (!key || key.length === KEY_BYTES) return key;
      throw new UsageError(`The vault's key file ${this.keyPath} must hold exactly ${KEY_BYTES} raw bytes`);
    }
    const { envVar } = this.options.keyProvider;
    const key = Buffer.from(process.env[envVar] ?? '', 'base64');
    if (key.length === KEY_BYTES) return key;
    throw new UsageError(`The variable ${envVar} must hold the vault's key: ${KEY_BYTES} bytes in base64`);
  }
}
