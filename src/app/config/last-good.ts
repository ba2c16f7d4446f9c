import { readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoreMissing } from '../../common/errors.ts';
import { isMembers, memberOf, spelling } from '../../config/members.ts';

/** A file with no stamp has format 1. */
const FORMAT = 2;

export interface LastRun {
  readonly source: string;
  /** Absent if nobody named the thing. */
  readonly thingName?: string;
  readonly document: unknown;
}

/** Keeps the document in force across restarts, for its owner's eyes only: it can hold secrets. */
export class LastGood {
  readonly path: string;
  private text: string | undefined;

  constructor(stateDirectory: string) {
    this.path = join(stateDirectory, 'last-good.json');
  }

  async read(): Promise<LastRun | undefined> {
    this.text = await readFile(this.path, 'utf8').catch(ignoreMissing);
    if (this.text === undefined) return undefined;
    const { format = 1, ...run } = this.parse(this.text);
    if (format === 1) return { ...run, document: respell(run.document) };
    if (format === FORMAT) return run;
    throw new Error(`${this.path} has format ${format}, and this version reads up to format ${FORMAT}`);
  }

  async write(run: LastRun): Promise<void> {
    const text = JSON.stringify({ format: FORMAT, ...run });
    if (text === this.text) return;
    await writeFile(`${this.path}.tmp`, text, { mode: 0o600, flush: true });
    await rename(`${this.path}.tmp`, this.path);
    this.text = text;
  }

  private parse(text: string): LastRun & { readonly format?: number } {
    try {
      return { ...(JSON.parse(text) as LastRun) };
    } catch {
      // The parser's message would quote the text.
      throw new Error(`${this.path} is damaged`);
    }
  }
}

/** The keys that had a unit in format 1, and how to write what it took their ambiguous spellings to mean. */
const RESPELLINGS: readonly { keys: string; rewrite: (text: string) => string }[] = [
  {
    keys: 'ackWait lease every retryDelay maxAge giveUpAfter stallTimeout lifetime idleTimeout keepFinished',
    rewrite: (text) => text.replace(/^[\d.]+$/, '$&ms').replace(/M$/, 'm'),
  },
  {
    keys: 'bytes maxBytes maxFileSize maxSpoolBytes maxBatchBytes thresholdBytes partSizeBytes blockSizeBytes chunkBytes',
    rewrite: (text) => text.replace(/b$/, 'B'),
  },
  { keys: 'maxBandwidth rate', rewrite: (text) => text.replace(/bps$/i, 'bps').replace(/b(?=\/|$)/, 'B') },
];

/** Sections whose keys the user chooses. An instance may have such a name too. */
const FREE_FORM = ['tags', 'headers', 'metadata', 'identity'];

/** An upgrade must not stop an unattended device, so what was good in format 1 stays good, with the same meaning. */
function respell(value: unknown, key = ''): unknown {
  if (Array.isArray(value)) return value.map((item) => respell(item));
  if (isMembers(value)) {
    if (spelling(key, FREE_FORM) && !memberOf(value, 'ingress')) return value;
    return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, respell(member, name)]));
  }
  if (typeof value !== 'string' && typeof value !== 'number') return value;
  const text = String(value).trim();
  const rewritten = RESPELLINGS.find(({ keys }) => spelling(key, keys.split(' ')))?.rewrite(text) ?? text;
  return rewritten === text ? value : rewritten;
}
