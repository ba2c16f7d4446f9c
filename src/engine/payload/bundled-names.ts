import { hash } from 'node:crypto';
import { leadingNumber, sortable, type Table } from '../../store/table.ts';
import { publicPath } from '../source.ts';

const MOST_NAMES = 50_000;

/**
 * The names that have lately gone into one destination's archives, so that a later file of such a name can be given
 * another. They are stored as 48-bit hashes, a bundle's in one row, to spare the flash.
 */
export class BundledNames {
  /** By hash: the last row that holds it. */
  private readonly rowOf = new Map<number, number>();
  /** By name: the path of the file that has it in a bundle which is not confirmed yet. Claimed files share names. */
  private readonly holders = new Map<string, string>();
  private oldestRow: number | undefined;
  private nextRow = 0;
  private stored = 0;

  constructor(private readonly table: Table<number[]>) {}

  load(): Promise<void> {
    return this.table.walk((hashes, key) => this.note(leadingNumber(key), hashes));
  }

  /** Gives a file its name, unless another has had it. */
  take(path: string): boolean {
    const name = publicPath(path);
    if (this.rowOf.has(hashOf(name)) || (this.holders.get(name) ?? path) !== path) return false;
    this.holders.set(name, path);
    return true;
  }

  release(path: string): void {
    const name = publicPath(path);
    if (this.holders.get(name) === path) this.holders.delete(name);
  }

  /** Call for files that have arrived, or may have. */
  add(paths: readonly string[]): void {
    if (paths.length === 0) return;
    const hashes = paths.map((path) => hashOf(publicPath(path)));
    this.table.put(sortable(this.nextRow), hashes);
    this.note(this.nextRow, hashes);
    while (this.stored > MOST_NAMES && this.oldestRow !== undefined && this.oldestRow < this.nextRow)
      this.forget(this.oldestRow++);
  }

  private note(row: number, hashes: readonly number[]): void {
    for (const name of hashes) this.rowOf.set(name, row);
    this.stored += hashes.length;
    this.oldestRow ??= row;
    this.nextRow = row + 1;
  }

  private forget(row: number): void {
    const hashes = this.table.get(sortable(row)) ?? [];
    for (const name of hashes) if (this.rowOf.get(name) === row) this.rowOf.delete(name);
    this.stored -= hashes.length;
    this.table.remove(sortable(row));
  }
}

function hashOf(name: string): number {
  return parseInt(hash('sha256', name).slice(0, 12), 16);
}
