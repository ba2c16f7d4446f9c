import { expect, test } from 'vitest';
import { decodeEnvelope } from '../../src/protocol/envelope.ts';
import { Publisher } from '../../src/protocol/publisher.ts';
import { Topics } from '../../src/protocol/topics.ts';
import { settingsOf } from '../support/greengrass.ts';

const plant = { hierarchy: { levels: ['site', 'line', 'device'] }, identity: { site: 'a/b', line: '7' } };
const rooted = { ...plant, topic: { includeRoot: true } };

test.each([
  [{}, 'gw', 'ecv1/gw/FileReplicator/i/evt/x'],
  [{ component: { token: 'file-replicator' } }, 'g+w#', 'ecv1/g_w_/file-replicator/i/evt/x'],
  [{ topic: { includeRoot: true } }, 'gw', 'ecv1/gw/FileReplicator/i/evt/x'],
  [plant, 'gw', 'ecv1/gw/FileReplicator/i/evt/x'],
  [rooted, 'gw', 'ecv1/a_b/gw/FileReplicator/i/evt/x'],
])('with %j, thing %s publishes on %s', (document, thing, topic) => {
  expect(new Topics(settingsOf(document, thing)).of('i', 'evt/x')).toBe(topic);
});

test.each([
  ['ecv1/gw/other/state', true],
  ['ecv1/gw/other/i/metric/x', true],
  ['ecv1/gw/other/app/state', false],
  ['ecv1/state/cfg/i/app', false],
  ['other/gw/other/state', false],
])('%s is reserved: %s', (topic, reserved) => {
  expect(new Topics(settingsOf()).isReserved(topic)).toBe(reserved);
});

test('topics under a root level are reserved too', () => {
  expect(new Topics(settingsOf(rooted)).isReserved('ecv1/site/gw/other/i/log/x')).toBe(true);
});

test('every message bears the identity, the tags and fresh ids', () => {
  const publisher = new Publisher({}, settingsOf({ ...plant, tags: { owner: 'ops' } }));
  const [first, second] = [{ instance: 'i' }, {}].map((scope) =>
    decodeEnvelope(publisher.encode({ name: 'n', body: {}, ...scope })),
  );
  expect(first).toMatchObject({
    header: { name: 'n', version: '1.0', timestampMs: expect.closeTo(Date.now(), -5) },
    identity: { path: 'a_b/7/gw-01', component: 'FileReplicator', instance: 'i' },
    tags: { owner: 'ops' },
  });
  expect(first.identity!.hier.map(({ level }) => level)).toEqual(plant.hierarchy.levels);
  expect(second.identity).not.toHaveProperty('instance');
  expect(new Set([first, second].flatMap(({ header }) => [header!.uuid, header!.correlationId])).size).toBe(4);
});
