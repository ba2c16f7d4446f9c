import type { TablesOutput } from '../../../config/generated/types.ts';
import { stringify, Verbatim, type Value } from '../exact-json.ts';
import { cellText, type Cell, type Format } from './format.ts';
import { Spill, TextFile } from './text-file.ts';

const FORMULA = /^(?:[\t\r]|\s*[=+\-@])/;
const SIGNED_NUMBER = /^[+-]\d+(?:\.\d+)?(?:e[+-]?\d+)?$/i;

export class Csv implements Format {
  private readonly file: TextFile;
  /** Lines with their widths, while the header can still grow. */
  private readonly spill: Spill<[string, number]> | undefined;
  private readonly delimiter: string;
  private readonly nestedDelimiter: string;
  private readonly needsQuotes: RegExp | undefined;

  constructor(
    path: string,
    private readonly columns: readonly string[],
    private readonly settings: TablesOutput,
  ) {
    this.file = new TextFile(path);
    this.delimiter = decodeOctal(settings.delimiter);
    this.nestedDelimiter = decodeOctal(settings.nestedDelimiter);
    if (settings.quote || this.delimiter === ',') {
      this.needsQuotes = new RegExp(`^$|^\uFEFF|["\r\n${this.delimiter.replace(/[\\\]^-]/g, '\\$&')}]`);
    }
    if (columns.length > 0) this.writeLine(this.join(columns));
    else this.spill = new Spill(path);
  }

  add(cells: Cell[]): void {
    if (this.spill) this.spill.add([this.join(cells), cells.length]);
    else this.writeLine(this.join(cells));
  }

  drain(): Promise<void> {
    return (this.spill ?? this.file).drain();
  }

  async finish(): Promise<void> {
    if (this.spill) {
      this.writeLine(this.join(this.columns));
      for await (const lines of this.spill.take()) {
        for (const [line, width] of lines) this.writeLine(line + this.delimiter.repeat(this.columns.length - width));
        await this.file.drain();
      }
    }
    await this.file.drain();
  }

  private writeLine(line: string): void {
    // Readers skip a blank line.
    this.file.append(line === '' && this.needsQuotes ? '""\n' : `${line}\n`);
  }

  private join(cells: readonly Cell[]): string {
    return cells.map((cell) => this.field(cell)).join(this.delimiter);
  }

  private field(cell: Cell): string {
    if (cell === null || cell === undefined) return '';
    let text = Array.isArray(cell) ? this.list(cell) : cellText(cell);
    if (this.settings.escapeFormulas && FORMULA.test(text) && !isNumeric(cell)) text = `'${text}`;
    return this.needsQuotes?.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  }

  /** A list that could not be split again is written as JSON. */
  private list(items: Value[]): string {
    const texts = items.map((item) => (isScalar(item) ? String(item) : ''));
    const splits = texts.every((text) => text !== '' && !text.includes(this.nestedDelimiter));
    return splits ? texts.join(this.nestedDelimiter) : stringify(items);
  }
}

function isScalar(value: Value): value is boolean | number | bigint | string | Verbatim {
  return typeof value !== 'object' || value instanceof Verbatim;
}

function isNumeric(cell: Cell): boolean {
  if (Array.isArray(cell)) return cell.every((item) => typeof item !== 'string');
  return typeof cell !== 'string' || SIGNED_NUMBER.test(cell);
}

function decodeOctal(text: string): string {
  return text.replace(/\\([01][0-7]{2})/g, (_, code: string) => String.fromCharCode(parseInt(code, 8)));
}
