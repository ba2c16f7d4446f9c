/** What destinations have seen their stores do, kept across restarts. A write may be lost. */
export interface Memory {
  get(key: string): Remembered | undefined;
  put(key: string, value: Remembered): void;
}

export interface Remembered {
  /** When the first of the facts was learned. */
  readonly since: number;
  readonly facts: object;
}

/** Servers are upgraded and permissions are corrected, so a start forgets what is older. */
const MAX_AGE_MS = 7 * 86_400_000;

/**
 * An object that starts with what was learned before, and stores each change to the `kept` properties. The store behind
 * an address may have been replaced since, so keep nothing that would lose data if it were no longer true.
 */
export function remembered<Facts extends object>(
  memory: Memory | undefined,
  key: string,
  kept: readonly (keyof Facts)[],
): Partial<Facts> {
  const found = memory?.get(key);
  const { since, facts } =
    found && Math.abs(Date.now() - found.since) < MAX_AGE_MS ? found : { since: Date.now(), facts: {} };
  return new Proxy<Partial<Facts>>(
    { ...facts },
    {
      set(known, property, value: Facts[keyof Facts]): boolean {
        const name = property as keyof Facts;
        if (known[name] === value) return true;
        known[name] = value;
        if (!kept.includes(name)) return true;
        const entries = kept.map((each) => [each, known[each]] as const).filter(([, fact]) => fact !== undefined);
        memory?.put(key, { since, facts: Object.fromEntries(entries) });
        return true;
      },
    },
  );
}
