import { expect, test } from 'vitest';
import { resolveSettings } from '../../src/config/settings.ts';

const table = { subject: 'a' };
const records = (write: object) => ({
  ingress: {
    type: 'records',
    from: { type: 'pubsub', topics: ['a'] },
    write: { type: 'tables', tables: { T: table }, ...write },
  },
});

test.each([
  [records({ tables: { '../T': table } }), 'must be named by'],
  [records({ tables: {} }), 'tables'],
  [records({ tables: { T: { ...table, partitionColumn: 't' } } }), 'T.partitionColumn'],
  [records({ delimiter: '\\042' }), 'double quote'],
  [records({ fileMode: '888' }), 'octal'],
  [records({ snapshotTime: '24:00' }), 'time of day'],
  [{ ingress: { path: '/in' }, egress: [{ type: 'local', path: '/out', lockFile: {} }] }, 'egress[0].lockFile'],
  ...[{ compression: 'gzip' }, { bundle: 'tar' }].map((keys) => [
    { ...records({}), egress: [{ type: 'local', path: '/out', lockFile: {}, ...keys }] },
    `egress[0].${Object.keys(keys).join()} cannot be used with lockFile`,
  ]),
])('bad table settings %# are named', (instance, reason) => {
  const instances = [{ id: 'a', egress: [{ type: 'local', path: '/out' }], ...instance }];
  const { invalid } = resolveSettings({ component: { instances } }, { thingName: 'gw' });
  expect(invalid).toMatchObject([{ reason: expect.stringContaining(reason) }]);
});
