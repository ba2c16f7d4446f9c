import { crc32c } from '@node-rs/crc32';
import type { RecentSet } from '../../common/recent-set.ts';
import { sum } from '../../common/sum.ts';
import { waitForTurn } from '../../common/turns.ts';
import { tagName } from '../../fs/names.ts';
import type { Store } from '../../store/store.ts';
import { compactTime } from '../../common/clock.ts';
import { Fault, Interrupted } from '../destination.ts';
import { nextLeg, type Delivery, type LegEvent, type PendingLeg } from '../queue/leg.ts';
import { isSending, legOf, type FileRecord } from '../queue/record.ts';
import { publicPath } from '../source.ts';
import type { Bundle, BundleStore, Member } from './bundle-store.ts';
import { openSource, type FileDependencies } from './file.ts';
import type { BundleFormat, Encoded } from './format.ts';
import { FileChanged } from './open-file.ts';
import { BLOCK_BYTES, PackedBody } from './packed-body.ts';
import { loadCodec, loadFormat } from './packing.ts';
import type { Body, Payload } from './payload.ts';

export interface BundleDependencies extends FileDependencies {
  readonly store: Pick<Store, 'commit' | 'flushNow'>;
  readonly bundles: BundleStore;
}

/** The bundler, as one of its bundles sees it. */
export interface BundleOwner {
  readonly destination: string;
  /** The names that have lately gone into bundles. */
  readonly bundledNames: RecentSet;
  /** The member is no longer the bundle's business. */
  drop(member: Member): void;
  /** The member must go alone or, if it has a `kind`, with others of that kind. */
  reject(bundle: Bundle, member: Member, kind?: string): void;
  /** The bundle was delivered or given up, or has lost all its members. */
  end(bundle: Bundle): void;
}

/** A member that has been read. */
interface Packed {
  readonly member: Member;
  readonly record: FileRecord;
  readonly crc: number;
}

/** Many small files as one object. A member that changes or vanishes is left out, at no cost to the others. */
export class BundlePayload implements Payload {
  readonly key: string;
  readonly name: string;
  readonly objectName: string;
  readonly size: number;
  readonly queuedAt: number;
  readonly leg: PendingLeg;
  readonly requested = false;
  readonly audit = false;
  readonly packed = true;
  readonly bundle: Payload['bundle'];
  members: readonly FileRecord[];
  /** The members of each block. */
  private readonly blocks: Packed[][] = [];
  private kind: string | undefined;
  private access: { mode: number; gid: number | undefined } | undefined;

  constructor(
    private readonly dependencies: BundleDependencies,
    private readonly owner: BundleOwner,
    private readonly stored: Bundle,
  ) {
    const { name, queuedAt, members } = stored.manifest;
    this.key = this.name = this.objectName = name;
    this.size = sum(members, ({ size }) => size);
    this.queuedAt = queuedAt;
    this.leg = stored.leg;
    this.bundle = { mayHaveArrived: stored.sealed };
    this.members = members.flatMap((member) => pendingRecord(dependencies, owner.destination, member) ?? []);
  }

  get wanted(): boolean {
    return this.stored.manifest.members.length > 0;
  }

  async open(onRead: () => void): Promise<Body> {
    const { format: formatName, compression, mtimeMs } = this.stored.manifest;
    const [format, codec] = [await loadFormat(formatName), await loadCodec(compression)];
    const access = (): BundlePayload['access'] => this.access;
    const source = {
      path: `${this.dependencies.source.root}/${this.name}`,
      mtimeMs,
      get mode() {
        return access()?.mode ?? 0;
      },
      get gid() {
        return access()?.gid;
      },
      block: (index: number) => this.readBlockAgain(format, index),
      // Each member was checked as it was read, and a later change is caught before that file is removed.
      assertUnchanged: () => undefined,
      close: () => undefined,
    };
    const body = new PackedBody(source, codec);
    try {
      await body.pack(this.readBlocks(format, onRead));
      body.packed = { how: 'bundled', sourceSize: this.size, sourceCrc: 0 };
      await this.seal();
      return body;
    } catch (error) {
      body.close();
      throw error;
    }
  }

  record(event: LegEvent): void {
    const { dependencies, owner, stored } = this;
    const { queue, bundles } = dependencies;
    const leg = nextLeg(stored.leg, event);
    if (leg.status === 'pending') {
      stored.leg = leg;
      if (stored.sealed) bundles.putLeg(stored);
      return;
    }
    if (event.type === 'delivered') {
      for (const { record, crc } of this.blocks.flat()) {
        const { size, mtimeMs } = record.version;
        queue.applyToLeg(record, owner.destination, { ...event, delivery: { ...event.delivery, size, mtimeMs, crc } });
      }
    } else {
      if (stored.leg.checkpoint) queue.abandon(owner.destination, stored.leg.checkpoint);
      for (const record of this.members) queue.applyToLeg(record, owner.destination, event);
    }
    owner.end(stored);
  }

  /** The next attempt reads every member again, and leaves out those that have changed. */
  changed(): void {
    return;
  }

  release(): void {
    return;
  }

  private async *readBlocks(format: BundleFormat, onRead: () => void): AsyncGenerator<Buffer> {
    const records = new Map(this.members.map((record) => [record.path, record]));
    let [block, chunks, bytes]: [Packed[], Buffer[], number] = [[], [], 0];
    for (const member of this.stored.manifest.members) {
      await waitForTurn();
      onRead();
      const read = await this.admit(format, member, records.get(member.path));
      if (!read) continue;
      const first = this.blocks.length === 0 && block.length === 0;
      for (const chunk of first ? [read.encoded.preamble, ...read.encoded.chunks] : read.encoded.chunks) {
        chunks.push(chunk);
        bytes += chunk.length;
      }
      block.push(read.packed);
      if (bytes < BLOCK_BYTES) continue;
      this.blocks.push(block);
      yield Buffer.concat(chunks);
      [block, chunks, bytes] = [[], [], 0];
    }
    this.blocks.push(block);
    yield Buffer.concat([...chunks, format.trailer]);
  }

  /** Reads a member for the first time. If it cannot be in this bundle, it is handed back. */
  private async admit(
    format: BundleFormat,
    member: Member,
    record: FileRecord | undefined,
  ): Promise<{ packed: Packed; encoded: Encoded } | undefined> {
    const { dependencies, owner, stored } = this;
    if (!record) return this.remove(member, () => owner.drop(member));
    let file;
    try {
      file = await readMember(dependencies, record);
    } catch (error) {
      if (!(error instanceof Fault) || error.kind === 'outage') throw error;
      // Sent alone, a file that cannot be read meets the retry policy like any other.
      if (!(error instanceof FileChanged)) return this.remove(member, () => owner.reject(stored, member));
      dependencies.outdated(record);
      return this.remove(member, () => owner.drop(member));
    }

    const crc = crc32c(file.bytes);
    const { delivery } = legOf(record, owner.destination);
    if (delivery?.crc === crc && delivery.size === member.size && delivery.mtimeMs === member.mtimeMs) {
      // It was only touched. Sent alone, it is recognised as delivered.
      return this.remove(member, () => owner.reject(stored, member));
    }
    const name = publicPath(member.path);
    const reused = !stored.sealed && (delivery !== undefined || owner.bundledNames.has(name));
    const alias = reused ? tagName(name, `${compactTime(member.mtimeMs)}-${crc.toString(16)}`) : member.alias;
    const packed = { member: alias === undefined ? member : { ...member, alias }, record, crc };
    const encoded = encode(format, packed, file, delivery);
    if (!encoded || encoded.kind !== (this.kind ??= encoded.kind)) {
      return this.remove(member, () => owner.reject(stored, member, encoded?.kind));
    }
    owner.bundledNames.add(name);
    const { mode, gid } = this.access ?? file;
    this.access = { mode: mode & file.mode, gid: gid === file.gid ? gid : undefined };
    return { packed, encoded };
  }

  /** At once, so that an attempt which ends early does not leave the member in two places. */
  private remove(member: Member, handBack: () => void): undefined {
    const { stored } = this;
    stored.manifest = { ...stored.manifest, members: stored.manifest.members.filter((other) => other !== member) };
    if (stored.sealed) this.dependencies.bundles.putManifest(stored);
    handBack();
    return undefined;
  }

  private async readBlockAgain(format: BundleFormat, index: number): Promise<Buffer> {
    const chunks: Buffer[] = [];
    for (const packed of this.blocks[index] ?? []) {
      await waitForTurn();
      const { delivery } = legOf(packed.record, this.owner.destination);
      const encoded = encode(format, packed, await readMember(this.dependencies, packed.record), delivery);
      if (!encoded) throw new FileChanged();
      if (index === 0 && chunks.length === 0) chunks.push(encoded.preamble);
      chunks.push(...encoded.chunks);
    }
    return Buffer.concat(index === this.blocks.length - 1 ? [...chunks, format.trailer] : chunks);
  }

  /** Stores the members, so that after a crash the same bundle is built again under the same name. */
  private async seal(): Promise<void> {
    const { stored } = this;
    const { store, bundles } = this.dependencies;
    const packed = this.blocks.flat();
    this.members = packed.map(({ record }) => record);
    if (packed.length === 0) {
      this.owner.end(stored);
      throw new FileChanged();
    }
    if (!stored.sealed) {
      stored.manifest = { ...stored.manifest, members: packed.map(({ member }) => member) };
      stored.sealed = true;
      bundles.putManifest(stored);
    }
    store.flushNow();
    // A store that cannot be written is no fault of this bundle.
    await store.commit().catch((cause: unknown) => {
      throw new Interrupted('The bundle could not be stored', { cause });
    });
  }
}

/** The member's record, if that version still waits for the destination and no job has it. */
export function pendingRecord(
  { queue }: FileDependencies,
  destination: string,
  member: Member,
): FileRecord | undefined {
  const record = queue.get(member.path);
  if (!record || record.request || !isSending(record) || legOf(record, destination).status !== 'pending') return;
  return record.version.size === member.size && record.version.mtimeMs === member.mtimeMs ? record : undefined;
}

interface MemberFile {
  readonly bytes: Buffer;
  readonly mode: number;
  readonly gid: number;
}

async function readMember(dependencies: FileDependencies, record: FileRecord): Promise<MemberFile> {
  const file = await openSource(dependencies, record);
  try {
    const bytes = await file.readAll();
    file.assertUnchanged();
    return { bytes, mode: file.mode, gid: file.gid };
  } finally {
    file.close();
  }
}

function encode(
  format: BundleFormat,
  { member }: Packed,
  { bytes, mode }: MemberFile,
  earlier?: Delivery,
): Encoded | undefined {
  const grew = earlier?.packed === 'bundled' && earlier.crc === crc32c(bytes.subarray(0, earlier.size));
  const name = member.alias ?? publicPath(member.path);
  return format.encode({ name, mtimeMs: member.mtimeMs, mode, bytes, sentBytes: grew ? earlier.size : 0 });
}
