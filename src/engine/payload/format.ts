/** A file as a bundle holds it. */
export interface Entry {
  /** Its path in the bundle. */
  readonly name: string;
  readonly mtimeMs: number;
  /** Permission bits. */
  readonly mode: number;
  readonly bytes: Buffer;
  /**
   * So many of its first bytes are in an earlier bundle already. A format of rows leaves out those that lie wholly
   * within them, and a format of whole files ignores this.
   */
  readonly sentBytes: number;
}

export interface Encoded {
  /** Only entries of one kind share a bundle: for CSV, those with one header. */
  readonly kind: string;
  /** Goes once, before the first entry of a bundle. */
  readonly preamble: Buffer;
  /** These may be views of the entry's bytes. */
  readonly chunks: readonly Buffer[];
}

/** A way to join files. It is pure, so the same entries always give the same bytes. */
export interface BundleFormat {
  /** It holds rows, so that of a file which has grown it takes only the new ones. Otherwise it holds named files. */
  readonly joinsRows: boolean;
  /** Where the bundle that holds this path goes and how its name ends, or undefined if the file must go alone. */
  placeOf(path: string): { readonly folder: string; readonly extension: string } | undefined;
  /** About how much a file of this size takes in a bundle, before compression. */
  sizeOf(size: number): number;
  /** Undefined if the file's bytes show that it must go alone. */
  encode(entry: Entry): Encoded | undefined;
  /** Goes once, after the last entry. */
  readonly trailer: Buffer;
}
