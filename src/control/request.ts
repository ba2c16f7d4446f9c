import { messageOf } from '../common/errors.ts';
import { isMembers } from '../config/members.ts';
import { decodeEnvelope, type Envelope, type Header } from '../protocol/envelope.ts';
import { decodeJsonCommand } from '../protocol/json-envelope.ts';
import type { Encoding } from '../protocol/publisher.ts';
import type { Call } from './dispatch.ts';

const MAX_COMMAND_BYTES = 128 * 1024;

export interface Request extends Header {
  readonly args: Call['args'];
  readonly encoding: Encoding;
}

/**
 * Throws on a malformed command. Returns undefined for a message that needs no answer from us. Protobuf is always
 * accepted, and JSON if it is the `configured` encoding.
 */
export function readRequest(verb: string, payload: Uint8Array, configured: Encoding): Request | undefined {
  if (payload.length > MAX_COMMAND_BYTES) throw new Error(`it is larger than ${MAX_COMMAND_BYTES} bytes`);
  let encoding: Encoding = 'protobuf';
  let envelope: Envelope;
  try {
    envelope = decodeProtobuf(payload);
  } catch (error) {
    if (configured !== 'json') throw error;
    encoding = configured;
    envelope = decodeJsonCommand(payload, verb);
  }
  const { header, command, structured } = envelope;
  // set-config is for configuration services. A message with `ok` is our own reply, whose reply_to named this inbox.
  if (verb === 'set-config' || command?.ok !== undefined) return undefined;
  if (header?.name !== verb) throw new Error('header.name differs from the verb in the topic');
  const hasExtra = Object.keys(command?.extra ?? {}).length > 0;
  const body = hasExtra ? command?.extra : (command?.payload ?? structured);
  return { ...header, encoding, args: isMembers(body) && !ArrayBuffer.isView(body) ? body : {} };
}

function decodeProtobuf(payload: Uint8Array): Envelope {
  let envelope: Envelope;
  try {
    envelope = decodeEnvelope(payload);
  } catch (error) {
    throw new Error(`it is not a protobuf envelope (${messageOf(error)})`, { cause: error });
  }
  if (!envelope.header?.name || !envelope.header.version) throw new Error('its header lacks a name or a version');
  return envelope;
}
