// Messages between two processes over named pipes. Each call blocks.
import { Buffer } from 'node:buffer';
import { readSync, writeFileSync } from 'node:fs';
import { deserialize, serialize } from 'node:v8';

export function send(pipe, message) {
  const [length, body] = [Buffer.alloc(4), serialize(message)];
  length.writeUInt32BE(body.length);
  writeFileSync(pipe, Buffer.concat([length, body]));
}

function take(pipe, count) {
  const bytes = Buffer.alloc(count);
  for (let have = 0, more; have < count; have += more) {
    more = readSync(pipe, bytes, have, count - have, null);
    if (more === 0) throw new Error('The other process has ended');
  }
  return bytes;
}

export const receive = (pipe) => deserialize(take(pipe, take(pipe, 4).readUInt32BE()));
