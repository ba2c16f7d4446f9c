import type { DefinedError, ValidateFunction } from 'ajv';
import { fault, pathTo } from './fault.ts';
import { isMembers } from './members.ts';
import { schema } from './schema.ts';

const TYPE_NAMES: Record<string, string> = {
  array: 'a list',
  boolean: 'true or false',
  integer: 'a whole number',
  number: 'a number',
  object: 'an object',
  string: 'text',
};

/** Gives the value its type, or throws the first fault in it. */
export function validate<T>(value: unknown, isValid: ValidateFunction<T>, root: string): T {
  if (isValid(value)) return value;
  const [error] = isValid.errors as [DefinedError];
  const keys = error.instancePath.split('/').slice(1);
  const path = keys.reduce((parent, key) => pathTo(parent, /^\d+$/.test(key) ? Number(key) : key), root);
  if (error.keyword === 'required') throw fault(pathTo(path, error.params.missingProperty), 'is required');
  throw fault(error.propertyName ? `The name ${pathTo(path, error.propertyName)}` : path, problem(error));
}

function problem(error: DefinedError): string {
  switch (error.keyword) {
    case 'type': {
      const types = [error.params.type].flat();
      return `must be ${types.map((type) => TYPE_NAMES[type]).join(' or ')}`;
    }
    case 'minItems':
    case 'minLength':
    case 'minProperties':
      return 'must not be empty';
    case 'pattern':
      return messageFor(error.params.pattern, schema) ?? `must match ${error.params.pattern}`;
    default:
      return error.message ?? 'is not valid';
  }
}

/** The schema's `patternErrorMessage` for a pattern. */
function messageFor(pattern: string, within: unknown): string | undefined {
  if (isMembers(within) && within.pattern === pattern) return String(within.patternErrorMessage);
  const parts: unknown[] = typeof within === 'object' && within !== null ? Object.values(within) : [];
  return parts.map((part) => messageFor(pattern, part)).find(Boolean);
}
