import { createReadStream } from 'node:fs';
import { extname } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { parse, printParseErrorCode, visit } from 'jsonc-parser';
import { messageOf, UsageError } from '../common/errors.ts';
import { MAX_DEPTH, TOO_DEEP, type ThrowSyntaxError } from './fault.ts';

const MAX_BYTES = 1024 * 1024;

/** Reads YAML from a `.yaml` or `.yml` file, and JSON with comments and trailing commas from any other. */
export async function readConfigFile(path: string): Promise<unknown> {
  return parseConfig(await readText(path), path);
}

/** `path` names the text in messages, and its extension gives the syntax. */
export async function parseConfig(text: string, path: string): Promise<unknown> {
  const fail: ThrowSyntaxError = (offset, problem) => {
    const lines = text.slice(0, offset).split(/\r\n?|\n/);
    throw new UsageError(`${path}, line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}: ${problem}`);
  };
  const parse = /^\.ya?ml$/i.test(extname(path)) ? (await import('./yaml.ts')).parseYaml : parseJson;
  try {
    return parse(text, fail);
  } catch (error) {
    if (error instanceof UsageError) throw error;
    // The YAML library throws when its stack overflows, aliases multiply or a merge is not of a map.
    throw new UsageError(`${path}: ${error instanceof RangeError ? TOO_DEEP : messageOf(error)}`, { cause: error });
  }
}

async function readText(path: string): Promise<string> {
  try {
    const bytes = await buffer(createReadStream(path, { end: MAX_BYTES }));
    if (bytes.length > MAX_BYTES) throw new Error('it is larger than 1 MiB');
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (error) {
    throw new UsageError(`Cannot read the configuration ${path}: ${messageOf(error)}`, { cause: error });
  }
}

function parseJson(text: string, fail: ThrowSyntaxError): unknown {
  const options = { allowTrailingComma: true };
  const open: Set<string>[] = [];
  const enter = (offset: number): void => {
    if (open.push(new Set()) > MAX_DEPTH) fail(offset, TOO_DEEP);
  };
  const leave = (): void => void open.pop();
  visit(
    text,
    {
      onObjectBegin: enter,
      onArrayBegin: enter,
      onObjectEnd: leave,
      onArrayEnd: leave,
      onObjectProperty(key, offset) {
        if (open.at(-1)?.has(key)) fail(offset, 'duplicate key');
        open.at(-1)?.add(key);
      },
      onError: (code, offset) =>
        fail(
          offset,
          printParseErrorCode(code)
            .replace(/\B[A-Z]/g, ' $&')
            .toLowerCase(),
        ),
    },
    options,
  );
  return parse(text, [], options);
}
