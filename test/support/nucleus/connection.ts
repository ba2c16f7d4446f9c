/** The server's half of the event-stream RPC protocol that Greengrass IPC uses. */
import { stringify } from 'lossless-json';
import type { Socket } from 'node:net';
import { EventStreamCodec } from '@smithy/eventstream-codec';

export type Mode = 'java' | 'lite';

export interface Stream {
  /** Sends an event of a subscription. */
  send(type: string, body: object): void;
  onEnd(listener: () => void): void;
}

/** Gives the response to one request, or throws a Refusal. Operations are keyed by name, such as `PublishToTopic`. */
export type Operation = (request, stream: Stream) => object;
export type Operations = Record<string, Operation>;

export class Refusal extends Error {
  constructor(
    readonly code: string,
    message = '',
  ) {
    super(message);
  }
}

const [MESSAGE, ERROR, CONNECT, CONNECT_ACK] = [0, 1, 4, 5];
const [ACCEPTED, END_STREAM] = [1, 2];
const LITE_FRAME_BYTES = 10_000;

const codec = new EventStreamCodec(
  (bytes) => Buffer.from(bytes).toString(),
  (text) => Buffer.from(text),
);

export function serveConnection(socket: Socket, mode: Mode, token: string, operations: Operations) {
  const streams = new Map<number, () => void>();
  let authenticated = false;
  let unread = Buffer.alloc(0);

  function write(type: number, flags: number, id: number, model?: string, body?: object) {
    const integer = (value: number) => ({ type: 'integer' as const, value });
    const text = (value: string) => ({ type: 'string' as const, value });
    const frame = codec.encode({
      headers: {
        ':message-type': integer(type),
        ':message-flags': integer(flags),
        ':stream-id': integer(id),
        ...(model && {
          ':content-type': text('application/json'),
          'service-model-type': text(`aws.greengrass#${model}`),
        }),
      },
      body: Buffer.from(body ? stringify(body)! : ''),
    });
    // Lite drops a frame that is too large, though it has acknowledged the publish.
    if (socket.writable && (mode === 'java' || frame.length <= LITE_FRAME_BYTES)) socket.write(frame);
  }

  function connect(request) {
    authenticated = request.authToken === token;
    if (authenticated || mode === 'java') write(CONNECT_ACK, authenticated ? ACCEPTED : 0, 0);
    if (!authenticated) socket.end();
  }

  function perform(id: number, name: string, request) {
    try {
      const operation = operations[name];
      if (!operation) throw new Refusal('ServiceError', mode === 'java' ? `Operation not supported: ${name}` : '');
      const response = operation(request, {
        send: (type, body) => write(MESSAGE, 0, id, type, body),
        onEnd: (listener) => streams.set(id, listener),
      });
      const flags = mode === 'java' && !name.startsWith('Subscribe') ? END_STREAM : 0;
      const respond = (body: object) => write(MESSAGE, flags, id, `${name}Response`, body);
      if (response instanceof Promise) void response.then(respond);
      else respond(response);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const java = mode === 'java' && { _service: 'aws.greengrass#GreengrassCoreIPC', message: error.message };
      write(ERROR, END_STREAM, id, error.code, { _errorCode: error.code, _message: error.message, ...java });
    }
  }

  function receive(frame: Buffer) {
    const { headers, body } = codec.decode(frame);
    const id = headers[':stream-id'].value as number;
    const request = body.length > 0 ? JSON.parse(Buffer.from(body).toString()) : {};
    if (headers[':message-type'].value === CONNECT) connect(request);
    else if (!authenticated) socket.destroy();
    else if (headers.operation) perform(id, String(headers.operation.value).replace('aws.greengrass#', ''), request);
    else if ((headers[':message-flags'].value as number) & END_STREAM) {
      streams.get(id)?.();
      streams.delete(id);
    }
  }

  socket.on('data', (chunk) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= 4 && !socket.destroyed) {
      const length = unread.readUInt32BE();
      if (mode === 'lite' && length > LITE_FRAME_BYTES) socket.destroy();
      if (socket.destroyed || unread.length < length) return;
      receive(unread.subarray(0, length));
      unread = unread.subarray(length);
    }
  });
  // A component that is killed resets its socket.
  socket.on('error', () => socket.destroy());
  socket.on('close', () => streams.forEach((end) => end()));
}
