import { expect, test } from 'vitest';
import { UsageError } from '../../src/common/errors.ts';
import { parseBytes, parseDuration, parseRate } from '../../src/config/units.ts';

test.each([
  [0, 0],
  ['500ms', 500],
  [' 30 S ', 30_000],
  ['5m', 300_000],
  ['1.5h', 5_400_000],
  ['7D', 604_800_000],
])('the duration %j is %d ms', (text, ms) => expect(parseDuration(text)).toBe(ms));

test.each([
  [0, 0],
  ['500kB', 500_000],
  ['16 MiB', 16_777_216],
  ['1.5gb', 1.5e9],
  ['3 bytes', 3],
])('the size %j is %d bytes', (text, bytes) => expect(parseBytes(text)).toBe(bytes));

test.each([
  ['0', 0],
  ['20MB/s', 2e7],
  ['2 Ki/sec', 2048],
  ['8Mbps', 1e6],
  ['8mbps', 1e6],
  ['8 Mbit/s', 1e6],
  ['8 mbytes/s', 8e6],
  ['1T', 1e12],
])('the rate %j is %d bytes a second', (text, rate) => expect(parseRate(text)).toBe(rate));

test.each([
  ['10MBps', '10MB/s for bytes or 10Mbps for bits', parseRate],
  ['10 MBPS', '10MB/s for bytes or 10Mbps for bits', parseRate],
  ['500Kb/s', '500kB/s for bytes or 500kbps for bits', parseRate],
  ['2mib/sec', '2MiB/s for bytes or 2Mibps for bits', parseRate],
  ['2Gb', '2GB for bytes', parseBytes],
  [30, '30ms, 30s, 30m, 30h or 30d', parseDuration],
  ['6M', '6m for minutes, or 180d', parseDuration],
])('%j can be read in two ways, so the error offers %s', (text, spellings, parse) => {
  expect(() => parse(text)).toThrow(spellings);
});

test.each(['', 'soon', '-1', '1h30m', '1,5', '5 weeks', '1e3', '9'.repeat(400), NaN])(
  'bad value %# is refused',
  (text) => {
    for (const parse of [parseDuration, parseBytes, parseRate]) expect(() => parse(text)).toThrow(UsageError);
  },
);
