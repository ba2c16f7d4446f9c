import { basename, join } from 'node:path';
import { messageOf } from '../../../common/errors.ts';
import type { TablesOutput } from '../../../config/generated/types.ts';
import { stringify } from '../exact-json.ts';
import type { Message } from '../message.ts';
import { compress } from './compress.ts';
import type { Row } from './rows.ts';
import { stamped, TableFile, type OpenFormat, type TableSettings } from './table-file.ts';
import { TextFile } from './text-file.ts';

/** The files of one batch while they are written. */
export class BatchFiles {
  private readonly tables = new Map<string, TableFile>();
  private readonly rejectsPath: string;
  private readonly rejects: TextFile;
  private rejected = 0;

  constructor(
    private readonly settings: TablesOutput,
    private readonly openFormat: OpenFormat,
    private readonly directory: string,
    private readonly time: Date,
  ) {
    this.rejectsPath = join(directory, `${stamped('_rejected', time)}.jsonl`);
    this.rejects = new TextFile(this.rejectsPath);
  }

  add(table: TableSettings, rows: readonly Row[]): void {
    if (rows.length === 0) return;
    const file = this.tables.get(table.name) ?? new TableFile(table, this.settings, this.directory, this.openFormat);
    file.add(rows);
    this.tables.set(table.name, file);
  }

  /** Keeps, whole, a message that could not become rows. */
  reject({ subject, stream, streamSequence, payload }: Message, table: string | undefined, error: unknown): void {
    const payloadBase64 = Buffer.from(payload).toString('base64');
    const entry = { table, subject, stream, streamSequence, error: messageOf(error), payloadBase64 };
    this.rejects.append(`${stringify(entry)}\n`);
    this.rejected++;
  }

  async drain(): Promise<void> {
    for (const file of this.tables.values()) await file.drain();
    if (this.rejected > 0) await this.rejects.drain();
  }

  /** Returns warnings for the log. They hold nothing of a payload. */
  async finish(): Promise<string[]> {
    const { rejected, time } = this;
    const warnings: string[] = [];
    await this.drain();
    for (const [name, file] of this.tables) {
      await file.finish(time);
      if (file.unseen.size > 0) warnings.push(`No row of ${name} has the column ${[...file.unseen].join(' or ')}`);
    }
    if (rejected > 0) {
      await compress(this.rejectsPath, 'none', parseInt(this.settings.fileMode, 8), time);
      warnings.push(`Messages that could not become rows are kept in ${basename(this.rejectsPath)}: ${rejected}`);
    }
    return warnings;
  }
}
