/** Compresses a stream as blocks that do not depend on each other, so that any one can be made again alone. */
export interface Codec {
  /** Such as `.gz`. */
  readonly extension: string;
  /** Goes before the first block. */
  readonly header: Buffer;
  /** Runs in the thread pool. The same block always gives the same bytes. */
  compress(block: Buffer): Promise<Buffer>;
  /** Starts the trailer of one stream. Give it each block in order, before compression. */
  trailer(): { update(block: Buffer): void; finish(): Buffer };
}
