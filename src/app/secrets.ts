import { messageOf } from '../common/errors.ts';
import { SecretError, type SecretReader } from '../common/secret.ts';
import type { Platform } from '../platform/platform.ts';
import type { VaultSettings } from '../platform/vault/vault.ts';

/** Reads a secret from the vault, or else from the platform. `settings` returns the current vault settings. */
export function secretReader(
  { readSecret }: Pick<Platform, 'readSecret'>,
  settings: () => VaultSettings,
  stateDirectory: string,
): SecretReader {
  return async (name, refresh) => {
    let absent = '';
    try {
      const { Vault } = await import('../platform/vault/vault.ts');
      const vault = new Vault(settings(), stateDirectory);
      const stored = await vault.get(name);
      if (stored !== undefined) return stored;
      absent = `The vault ${vault.path} does not hold it for the thing ${vault.thingName}. `;
      if (readSecret) return await readSecret(name, refresh);
      throw new Error('Add it with "file-replicator secret set"');
    } catch (cause) {
      throw new SecretError(`Cannot read the secret ${name}. ${absent}${messageOf(cause)}`, { cause });
    }
  };
}
