// Derives the configuration's types and validators from its schema.
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Ajv } from 'ajv';
import standalone from 'ajv/dist/standalone/index.js';
import { build } from 'esbuild';
import { compile, type JSONSchema } from 'json-schema-to-typescript';
import { schema, type Shape } from '../src/config/schema.ts';

const folder = fileURLToPath(new URL('../src/config/generated', import.meta.url));

/** Describes a value as it is after validation: defaults and tags are present, and units are parsed. */
function validated(_key: string, value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const shape = value as Shape;
  if (shape.$ref) return { $ref: shape.$ref };
  if (shape.oneOf) return { description: shape.description, oneOf: shape.oneOf };
  if (shape['x-unit']) {
    return { description: shape.description, type: shape.items ? ['number', 'array'] : 'number', items: shape.items };
  }
  if (!shape.properties) return value;
  const present = Object.entries(shape.properties).filter(([, key]) => 'default' in key || 'const' in key);
  return { ...shape, required: [...(shape.required ?? []), ...present.map(([name]) => name)] };
}

function types(): Promise<string> {
  const described = JSON.parse(JSON.stringify(schema, validated)) as JSONSchema;
  return compile(described, 'Configuration', { format: false, ignoreMinAndMaxItems: true });
}

/** Compiled here so that start-up compiles nothing. Bundled because ajv's output calls `require` for its helpers. */
async function writeValidators(): Promise<void> {
  const ajv = new Ajv({
    code: { source: true, esm: true },
    keywords: ['patternErrorMessage', 'x-ignored', 'x-unit'],
    allowUnionTypes: true,
    discriminator: true,
    inlineRefs: false,
    strictTypes: true,
  });
  // The validators hold a copy of the schema, and have no use for its prose.
  const bare = JSON.stringify(schema, (key, value: unknown) => (key === 'description' ? undefined : value));
  ajv.addSchema(JSON.parse(bare) as Shape, 'config');
  const contents = standalone(ajv, { isConfiguration: 'config', isInstance: 'config#/definitions/instance' });
  await build({
    stdin: { contents, resolveDir: folder },
    bundle: true,
    minify: true,
    format: 'esm',
    outfile: join(folder, 'validators.js'),
  });
}

const declarations = `import type { ValidateFunction } from 'ajv';
import type { Configuration, Instance } from './types.ts';
export const isConfiguration: ValidateFunction<Configuration>;
export const isInstance: ValidateFunction<Instance>;
`;

await mkdir(folder, { recursive: true });
await writeFile(join(folder, 'types.ts'), await types());
await writeFile(join(folder, 'validators.d.ts'), declarations);
await writeValidators();
