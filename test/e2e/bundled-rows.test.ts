import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { describeWith } from '../support/debian-suite.ts';
import { duckDb } from '../support/duckdb.ts';
import { run } from '../support/processes.ts';
import { PRODUCT, runArguments } from '../support/product.ts';
import { listTree, scratch, writeTree } from '../support/scratch.ts';

const FILES = 120;
const ENDINGS = ['\n', '\r\n', '\r'];

/** Each mix of byte-order mark, line ending and last newline has its turn. */
function saved(index: number, rows: string[]) {
  const ending = ENDINGS[index % 3];
  return (index % 2 ? '\ufeff' : '') + rows.join(ending) + (index % 4 < 2 ? ending : '');
}

await describeWith('DuckDB', 'DuckDB', duckDb(), (query) => {
  test('finds each row once in the compressed lines bundles of the built product', async () => {
    const root = scratch();
    const [path, out] = [join(root, 'in'), join(root, 'out')];
    for (let index = 0; index < FILES; index++) {
      const ids = [2 * index, 2 * index + 1];
      const csv =
        index % 5 ? ['id,note', ...ids.map((id) => `${id},"a\nb"`)] : ['note,id', ...ids.map((id) => `c,${id}`)];
      const json = ids.map((id) => JSON.stringify({ id }));
      writeTree(path, { [`line1/${index}.csv`]: saved(index, csv), [`line1/${index}.jsonl`]: saved(index, json) });
    }
    const ingress = { path, recursive: true, readiness: { strategy: 'rename' } };
    const egress = [{ type: 'local', path: out, compression: 'gzip', bundle: { format: 'lines' } }];
    const instances = { a: { ingress, egress, completion: { onSuccess: 'keep' } } };

    await run(PRODUCT, [...runArguments(root, { component: { instances } }), '--once']);
    expect(
      listTree(out)
        .map((name) => name.replace(/[\w-]+\./, '*.'))
        .sort(),
    ).toEqual(['line1/*.csv.gz', 'line1/*.csv.gz', 'line1/*.jsonl.gz']);
    for (const table of [`read_csv('${out}/line1/*.csv.gz', union_by_name = true)`, `'${out}/line1/*.jsonl.gz'`]) {
      const { rows } = await query(`SELECT id::INTEGER AS id FROM ${table} ORDER BY id`);
      expect(rows).toEqual(Array.from({ length: 2 * FILES }, (_, id) => ({ id })));
    }

    const manual = readFileSync(join(import.meta.dirname, '../../docs/bundles.md'), 'utf8');
    const [, example] = /```sql\n([^]*?)```/.exec(manual)!;
    const { rows } = await query(`SET file_search_path = '${out}'; ${example}`);
    expect(rows.flatMap(Object.values).map(Number), "the manual's query").toEqual([2 * FILES]);
  });
});
