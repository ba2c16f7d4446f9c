import { fault, pathTo } from './fault.ts';
import type * as Written from './generated/types.ts';

/** A name must fit a tar header together with its time and dates. */
const TABLE_NAME = /^[a-z\d][\w.-]{0,39}$/i;

/** Checks what the schema cannot. Gives the output of a records instance. */
export function checkTables(
  { ingress, egress }: Written.Instance,
  path: string,
): Written.RecordsIngress['write'] | undefined {
  if (ingress.type !== 'records' || ingress.write.type !== 'tables') {
    const [locked] = Object.entries(egress).find(([, entry]) => 'lockFile' in entry) ?? [];
    if (locked === undefined) return ingress.type === 'records' ? ingress.write : undefined;
    const key = Array.isArray(egress) ? Number(locked) : locked;
    throw fault(`${pathTo(`${path}.egress`, key)}.lockFile`, 'needs a records ingress that writes tables');
  }
  for (const [name, { partitionColumn, timestamps }] of Object.entries(ingress.write.tables)) {
    const at = pathTo(`${path}.ingress.write.tables`, name);
    if (!TABLE_NAME.test(name)) throw fault(at, 'must be named by a letter or digit, then up to 39 of those or _ . -');
    if (partitionColumn && partitionColumn !== '_time' && !Object.hasOwn(timestamps, partitionColumn)) {
      throw fault(`${at}.partitionColumn`, 'must be _time or one of the timestamps');
    }
  }
  return ingress.write;
}
