import type { Packing } from '../../store/table.ts';
import type { Delivery, FileRecord, FileState, Leg } from './record.ts';

/** A leg that is done and has nothing more to say than the name and CRC32C of this version. */
type PlainDelivery = readonly [name: string, crc: number, unproven?: true];
/** Each key is named, so that a new one cannot be left out of the store unnoticed. */
type Rarely = {
  [Key in Exclude<keyof FileRecord, 'id' | 'version' | 'queuedAt' | 'state' | 'legs'>]: FileRecord[Key] | undefined;
};

type Packed = readonly [
  id: number,
  ino: number,
  size: number,
  mtimeMs: number,
  ctimeMs: number,
  queuedAt: number,
  state: FileState,
  legs: Record<string, Leg | PlainDelivery | undefined>,
  rest: Rarely,
];

/** FileTable are most of the store, and its pages count as our memory once read. This halves their size. */
export const recordPacking: Packing<FileRecord> = {
  pack({ path, id, version, queuedAt, state, legs, cleanup, exhaustion, counted, audit, claim }, key): Packed {
    const { ino, size, mtimeMs, ctimeMs } = version;
    const packedLegs: Packed[7] = {};
    for (const destination in legs) {
      const { done, delivery, checkpoint, failure, pauses } = legs[destination] ?? {};
      const plain =
        done && !checkpoint && !failure && !pauses && delivery?.size === size && delivery.mtimeMs === mtimeMs;
      packedLegs[destination] = plain ? packDelivery(delivery) : legs[destination];
    }
    const rest: Rarely = { path: path === key ? undefined : path, cleanup, exhaustion, counted, audit, claim };
    return [id, ino, size, mtimeMs, ctimeMs, queuedAt, state, packedLegs, rest];
  },

  unpack(stored, key): FileRecord {
    const [id, ino, size, mtimeMs, ctimeMs, queuedAt, state, packedLegs, rest] = stored as Packed;
    const legs: Record<string, Leg | undefined> = {};
    for (const destination in packedLegs) {
      const leg = packedLegs[destination];
      legs[destination] = isPlain(leg) ? { done: true, delivery: unpackDelivery(leg, size, mtimeMs) } : leg;
    }
    const version = { ino, size, mtimeMs, ctimeMs };
    const { path = key, cleanup, exhaustion, counted, audit, claim } = rest;
    return { path, id, version, queuedAt, state, legs, cleanup, exhaustion, counted, audit, claim };
  },
};

function packDelivery({ name, crc, unproven }: Delivery): PlainDelivery {
  return unproven ? [name, crc, unproven] : [name, crc];
}

function unpackDelivery([name, crc, unproven]: PlainDelivery, size: number, mtimeMs: number): Delivery {
  return unproven ? { name, size, mtimeMs, crc, unproven } : { name, size, mtimeMs, crc };
}

function isPlain(leg: Leg | PlainDelivery | undefined): leg is PlainDelivery {
  return Array.isArray(leg);
}
