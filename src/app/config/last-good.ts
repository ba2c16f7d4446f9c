import { readFile, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoreMissing } from '../../common/errors.ts';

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
    try {
      return this.text === undefined ? undefined : (JSON.parse(this.text) as LastRun);
    } catch {
      // The parser's message would quote the text.
      throw new Error(`${this.path} is damaged`);
    }
  }

  async write(run: LastRun): Promise<void> {
    const text = JSON.stringify(run);
    if (text === this.text) return;
    await writeFile(`${this.path}.tmp`, text, { mode: 0o600, flush: true });
    await rename(`${this.path}.tmp`, this.path);
    this.text = text;
  }
}
