import fc from 'fast-check';
import { expect, test } from 'vitest';
import { layOut, rangesOf } from '../../src/destinations/parts.ts';
import { PART_LIMITS } from '../../src/destinations/s3/bucket.ts';
import { Interrupted } from '../../src/engine/destination.ts';
import { connect, MiB, ONE_SMALL_PART, SMALL_PARTS, uploadOf } from '../support/s3/harness.ts';
import type { S3StandIn } from '../support/s3/server.ts';

const BUSY: [number, string] = [503, 'SlowDown'];

const partsSent = (s3: S3StandIn) =>
  s3
    .requestsFor('UploadPart')
    .map(({ partNumber, bytes }) => `${partNumber}:${Math.round(bytes / MiB)}`)
    .sort();

function expectStored(s3: S3StandIn, upload: ReturnType<typeof uploadOf>) {
  expect(s3.objects.get(upload.name)?.body.equals(upload.body)).toBe(true);
  expect(s3.uploads.size).toBe(0);
}

test.each([
  ['CRC32C', { writeOnly: true, tls: true }, /^\S{8}$/],
  ['SHA256', { writeOnly: true }, /^\S{44}-3$/],
  ['CRC32C', { ignoresChecksums: true }, /^$/],
])('a restart sends only the parts that were not acknowledged (%s, %o)', async (checksumAlgorithm, store, checksum) => {
  const { s3, destination, restart } = await connect(store, { ...SMALL_PARTS, checksumAlgorithm });
  const stop = new AbortController();
  const upload = uploadOf('a b/é+.bin', 11 * MiB, { signal: stop.signal });
  s3.inject({ partNumber: 2, hold: true });
  const sending = destination.send(upload);
  await expect.poll(() => upload.acknowledged).toBe(6 * MiB);
  stop.abort(new Error('stopped'));
  await expect(sending).rejects.toBe(stop.signal.reason);

  s3.requests.length = 0;
  await (await restart()).send({ ...upload, signal: new AbortController().signal });
  // The empty part belongs to the test of the store.
  expect(partsSent(s3).filter((part) => part !== '1:0')).toEqual(['2:5']);
  expectStored(s3, upload);
  expect(s3.objects.get(upload.name)!.checksum?.value ?? '').toMatch(checksum);
});

test('an upload that has vanished starts again', async () => {
  const { s3, destination } = await connect({ writeOnly: true }, ONE_SMALL_PART);
  const upload = uploadOf('a', 6 * MiB);
  s3.inject({ partNumber: 2, error: BUSY });
  await expect(destination.send(upload)).rejects.toMatchObject({ kind: 'outage' });
  s3.uploads.clear();
  await destination.send(upload);
  expectStored(s3, upload);
});

test('an upload that the store will not complete is replaced', async () => {
  const { s3, destination } = await connect({}, ONE_SMALL_PART);
  const upload = uploadOf('a', 6 * MiB);
  s3.inject({ operation: 'CompleteMultipartUpload', error: [409, 'ConditionalRequestConflict'], times: 2 });
  await expect(destination.send(upload)).rejects.toMatchObject({ kind: 'file' });
  await destination.send(upload);
  expect(s3.requestsFor('CreateMultipartUpload')).toHaveLength(2);
  expectStored(s3, upload);
});

test.each([false, true])('a lost reply to Complete sends nothing twice (overwrite: %s)', async (overwrite) => {
  const { s3, destination } = await connect({}, SMALL_PARTS);
  const upload = uploadOf('a', 6 * MiB, { overwrite });
  s3.inject({ operation: 'CompleteMultipartUpload', loseReply: true });
  await expect(destination.send(upload)).rejects.toThrow();
  const outcome = await destination.send(upload);
  expect(outcome === 'taken' ? await destination.compare(upload) : outcome).toHaveProperty('location');
  expect(partsSent(s3)).toEqual(['1:5', '2:1']);
});

test('a 200 with an error in answer to Complete keeps the parts', async () => {
  const { s3, destination } = await connect({}, SMALL_PARTS);
  const upload = uploadOf('a', 6 * MiB);
  s3.inject({ operation: 'CompleteMultipartUpload', error: [200, 'InternalError'] });
  await expect(destination.send(upload)).rejects.toMatchObject({ kind: 'outage' });
  await destination.send(upload);
  expect(partsSent(s3)).toEqual(['1:5', '2:1']);
  expectStored(s3, upload);
});

test('a taken name costs one HEAD', async () => {
  const { s3, send, operations } = await connect({}, SMALL_PARTS);
  s3.put('a', 'earlier');
  expect(await send('a', 6 * MiB)).toBe('taken');
  expect(operations()).toEqual(['HeadObject']);
});

test.each([{ writeOnly: true }, { conditions: 'ignoredOnComplete' as const }])(
  'a name that is taken during the upload is not overwritten (%o)',
  async (store) => {
    const { s3, send } = await connect(store, SMALL_PARTS);
    const release = s3.inject({ partNumber: 2, hold: true });
    const sending = send('a', 6 * MiB);
    await expect.poll(() => partsSent(s3)).toContain('2:1');
    s3.put('a', 'theirs');
    release();
    expect(await sending).toBe('taken');
    expect(s3.objects.get('a')!.body.toString()).toBe('theirs');
    expect(s3.uploads.size).toBe(0);
  },
);

test('a test of the store that a dropout cuts short leaves no upload open after the next', async () => {
  const { s3, send } = await connect({ writeOnly: true }, SMALL_PARTS);
  s3.inject({ when: ({ uploadId }) => uploadId !== undefined, error: BUSY, times: 2 });
  await expect(send('a', 6 * MiB)).rejects.toMatchObject({ kind: 'outage' });
  expect(s3.uploads.size).toBe(1);
  await send('a', 6 * MiB);
  expect(s3.uploads.size).toBe(0);
});

test('discarding removes the upload, and succeeds again once it is gone', async () => {
  const { s3, destination } = await connect({ writeOnly: true }, ONE_SMALL_PART);
  const upload = uploadOf('a', 6 * MiB);
  s3.inject({ key: 'a', partNumber: 1, error: BUSY });
  await expect(destination.send(upload)).rejects.toThrow('503 SlowDown');
  expect(s3.uploads.size).toBe(1);
  await destination.discard(upload.checkpoint, upload.signal);
  await destination.discard(upload.checkpoint, upload.signal);
  expect(s3.uploads.size).toBe(0);
});

test('a thin link puts a file below the threshold into small parts, sent one at a time', async () => {
  const { s3, destination } = await connect();
  const upload = uploadOf('a', 11 * MiB, { pieceBytes: MiB, piecesAtOnce: () => 1 });
  s3.inject({ partNumber: 2, error: BUSY });
  await expect(destination.send(upload)).rejects.toThrow();
  expect(partsSent(s3)).toEqual(['1:5', '2:5']);
});

test('parts under way are saved when the next may not start', async () => {
  const { s3, destination } = await connect({}, SMALL_PARTS);
  const upload = uploadOf('a', 11 * MiB);
  const refusal = new Interrupted('The allowance is spent');
  const { pump } = upload;
  upload.pump = (write, range) => (range!.start > 0 ? Promise.reject(refusal) : pump(write, range));
  await expect(destination.send(upload)).rejects.toBe(refusal);
  expect(upload.acknowledged).toBe(5 * MiB);
  expect(s3.uploads.size).toBe(1);
});

test('an object in parts of a size that the link chose is recognised without reading it', async () => {
  const { s3, destination } = await connect();
  const upload = uploadOf('a', 11 * MiB, { pieceBytes: MiB });
  await destination.send(upload);
  expect(await destination.compare(uploadOf('a', upload.body))).toHaveProperty('location');
  expect(s3.requestsFor('GetObject')).toEqual([]);
});

test.each([
  [2, 2, ['2:5', '3:5', '4:1']],
  [1, 2, ['1:10', '3:1']],
  [1, 3, ['1:5', '2:5', '3:5', '4:5', '5:1']],
])('after part %i fails, %i setbacks cut the rest smaller', async (partNumber, setbacks, expected) => {
  const { s3, destination } = await connect({}, { multipart: { partSizeBytes: 10 * MiB } });
  const upload = uploadOf('a', 21 * MiB, { pieceBytes: 64 * MiB });
  s3.inject({ when: (request) => [partNumber, 3].includes(request.partNumber!), error: BUSY, times: 2 });
  await expect(destination.send(upload)).rejects.toThrow();
  s3.requests.length = 0;
  await destination.send({ ...upload, setbacks, pieceBytes: MiB });
  expect(partsSent(s3)).toEqual(expected);
  expectStored(s3, upload);
});

test('any layout, cut again at any part, covers the file within the limits of S3', () => {
  const wanted = fc.integer({ min: 1, max: 2 ** 31 - 1 });
  const sizes = fc.oneof(wanted, fc.integer({ min: 1, max: 5 * 2 ** 40 }));
  const property = fc.property(sizes, wanted, wanted, fc.nat(), (size, first, second, kept) => {
    const earlier = layOut(PART_LIMITS, size, first);
    const before = rangesOf(earlier, size);
    const keep = kept % (before.length + 1);
    const ranges = rangesOf(layOut(PART_LIMITS, size, second, earlier, keep), size);
    expect(ranges[keep - 1]).toEqual(before[keep - 1]);
    expect(ranges.length).toBeLessThanOrEqual(10_000);
    expect(ranges.at(-1)!.end).toBe(size);
    expect(ranges.at(-1)!.start).toBeLessThan(size);
    expect(ranges.slice(0, -1).every(({ start, end }) => end - start >= PART_LIMITS.minBytes)).toBe(true);
  });
  fc.assert(property, { seed: 1 });
});
