/** Files such as gateways hold. Each generator gives the same bytes for the same index. */
import { createCipheriv } from 'node:crypto';

export type SampleFile = (index: number) => [name: string, content: Buffer | string];

const START = Date.UTC(2026, 0, 1);

function noiseFrom(seed: number) {
  const key = Buffer.alloc(16);
  key.writeUInt32BE(seed);
  const cipher = createCipheriv('aes-128-ctr', key, Buffer.alloc(16));
  return (size: number) => cipher.update(Buffer.alloc(size));
}

/** Whole numbers below a bound. */
function diceFrom(seed: number) {
  const noise = noiseFrom(seed);
  let [pool, at] = [noise(0), 0];
  return (bound: number) => {
    if (at === pool.length) [pool, at] = [noise(1024), 0];
    return pool.readUInt32BE((at += 4) - 4) % bound;
  };
}

function fill(size: number, text: string, nextLine: (line: number) => string) {
  for (let line = 0; text.length < size; line++) text += `${nextLine(line)}\n`;
  return text;
}

/** 2 kB of one sensor's readings, one a second. */
export const readings: SampleFile = (index) => {
  const below = diceFrom(index);
  const sensor = `press-${index % 20}`;
  const from = START + Math.floor(index / 20) * 60_000;
  const text = fill(2000, 'time,sensor,temperature,pressure,status\n', (line) => {
    const [temperature, pressure] = [(60 + below(40) / 10).toFixed(1), (4 + below(30) / 100).toFixed(2)];
    return [
      new Date(from + 1000 * line).toISOString(),
      sensor,
      temperature,
      pressure,
      below(50) ? 'ok' : 'warn',
    ].join();
  });
  return [`${sensor}/${from}.csv`, text];
};

const EVENTS = [
  ['info', 'modbus', 'Polled the holding registers'],
  ['info', 'opcua', 'Received a data change notification'],
  ['info', 'mqtt', 'Published a batch of readings'],
  ['debug', 'scheduler', 'Started the next cycle'],
  ['debug', 'cache', 'Evicted the oldest entries'],
  ['warn', 'modbus', 'The device answered late, so the request is repeated'],
  ['error', 'opcua', 'The session was closed by the server'],
] as const;

/** 2 MB of JSON lines. */
export const log: SampleFile = (index) => {
  const below = diceFrom(index);
  let now = START + index * 3_600_000;
  const text = fill(2e6, '', () => {
    const [level, component, message] = EVENTS[below(EVENTS.length)]!;
    const time = new Date((now += below(400))).toISOString();
    const details = { device: `plc-${below(24)}`, durationMs: below(900), items: below(64) };
    return JSON.stringify({ time, level, host: 'gateway-7', component, message, ...details });
  });
  return [`gateway-${index}.log`, text];
};

/** 500 kB that start and end as a JPEG does, and compress no better. */
export const photo: SampleFile = (index) => {
  const [start, end] = [Buffer.from('ffd8ffe000104a46494600', 'hex'), Buffer.from('ffd9', 'hex')];
  return [`camera-${index}.jpg`, Buffer.concat([start, noiseFrom(index)(500e3), end])];
};

/** 4 KiB of random bytes. */
export const blob: SampleFile = (index) => [`batch-${Math.floor(index / 1000)}/${index}.bin`, noiseFrom(index)(4096)];
