import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { flushDirectory, makeDirectory } from '../../fs/durable.ts';
import { DEAD_LETTERS } from './layout.ts';
import type { Message } from './message.ts';

export interface Rejected {
  readonly message: Message;
  readonly reason: string;
}

/** The same for each delivery of a message, and different for one that reuses its sequence number. */
export function identityOf({ time = 0n, streamSequence = 0 }: Message): string {
  return `${time}-${streamSequence}`;
}

/** JSON, with the field names that nats-sinks uses. */
export function deadLetter({ message, reason }: Rejected): Buffer {
  const { subject, stream, streamSequence, consumer, messageId, headers = {}, payload, time = 0n } = message;
  const letter = {
    subject,
    stream,
    stream_sequence: streamSequence,
    consumer,
    message_id: messageId,
    timestamp: new Date(Number(time / 1_000_000n)).toISOString(),
    error_type: 'InvalidMessage',
    error: reason,
    headers,
    payload_base64: Buffer.from(payload).toString('base64'),
  };
  return Buffer.from(`${JSON.stringify(letter)}\n`);
}

/** Named after the message, so that a redelivery makes no second file. Returns the file's size. */
export async function keepDeadLetter(spoolDirectory: string, rejected: Rejected): Promise<number> {
  const directory = join(spoolDirectory, DEAD_LETTERS);
  const path = join(directory, `${identityOf(rejected.message)}.json`);
  const letter = deadLetter(rejected);
  await makeDirectory(directory);
  await writeFile(`${path}.tmp`, letter, { mode: 0o600, flush: true });
  await rename(`${path}.tmp`, path);
  await flushDirectory(directory);
  return letter.length;
}
