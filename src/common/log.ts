import { messageOf } from './errors.ts';
import type { RotatingFile } from './rotating-file.ts';
import { printable } from './text.ts';

const LEVELS = ['TRACE', 'DEBUG', 'INFO', 'WARN', 'ERROR', 'FATAL'] as const;

export type LogLevel = (typeof LEVELS)[number];
export type LogOutput = (level: LogLevel, message: string) => void;

const atLeast = (level: LogLevel, floor: LogLevel): boolean => LEVELS.indexOf(level) >= LEVELS.indexOf(floor);

function line(level: LogLevel, message: string): string {
  const values = { timestamp: new Date().toISOString(), level, message };
  const format = log.format ?? '{timestamp} {level} {message}';
  return `${format.replace(/\{(timestamp|level|message)\}/g, (_, name: keyof typeof values) => values[name])}\n`;
}

/** Greengrass logs standard output as INFO and standard error as WARN. */
const plainLines: LogOutput = (level, message) => {
  const stream = atLeast(level, 'WARN') ? process.stderr : process.stdout;
  stream.write(line(level, message));
};

class Log {
  level: LogLevel = 'INFO';
  output: LogOutput = plainLines;
  format: string | undefined;
  /** Receives a copy of every line. */
  file: RotatingFile | undefined;
  private fileFailing = false;

  debug(message: string): void {
    this.write('DEBUG', message);
  }

  info(message: string): void {
    this.write('INFO', message);
  }

  warn(message: string): void {
    this.write('WARN', message);
  }

  error(message: string): void {
    this.write('ERROR', message);
  }

  private write(level: LogLevel, message: string): void {
    if (!atLeast(level, this.level)) return;
    const text = printable(message);
    this.output(level, text);
    try {
      this.file?.append(line(level, text));
      this.fileFailing = false;
    } catch (error) {
      if (!this.fileFailing) this.output('WARN', printable(`Cannot write the log file: ${messageOf(error)}`));
      this.fileFailing = true;
    }
  }
}

export const log = new Log();
