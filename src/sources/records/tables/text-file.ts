import { createReadStream } from 'node:fs';
import { appendFile, rm } from 'node:fs/promises';

/** Text that goes to the end of a new file in large pieces. It holds no descriptor, so a failure needs no cleaning. */
export class TextFile {
  private buffered = '';
  private flag = 'w';

  constructor(private readonly path: string) {}

  append(text: string): void {
    this.buffered += text;
  }

  async drain(): Promise<void> {
    const { buffered, flag } = this;
    if (!buffered && flag === 'a') return;
    this.buffered = '';
    this.flag = 'a';
    await appendFile(this.path, buffered, { flag, mode: 0o600 });
  }
}

/** Rows that are spilled to a temporary file until every column and type is known. */
export class Spill<Item> {
  private readonly path: string;
  private readonly file: TextFile;
  private buffered: Item[] = [];

  constructor(beside: string) {
    this.path = `${beside}.rows`;
    this.file = new TextFile(this.path);
  }

  add(item: Item): void {
    this.buffered.push(item);
  }

  drain(): Promise<void> {
    if (this.buffered.length > 0) this.file.append(`${JSON.stringify(this.buffered)}\n`);
    this.buffered = [];
    return this.file.drain();
  }

  /** Gives everything back, a piece at a time, and removes the file. */
  async *take(): AsyncGenerator<Item[]> {
    await this.drain();
    let line = '';
    for await (const text of createReadStream(this.path, 'utf8') as AsyncIterable<string>) {
      for (const [index, piece] of text.split('\n').entries()) {
        if (index > 0) yield JSON.parse(line) as Item[];
        line = index > 0 ? piece : line + piece;
      }
    }
    await rm(this.path);
  }
}
