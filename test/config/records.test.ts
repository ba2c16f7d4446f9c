import { expect, test } from 'vitest';
import { resolveSettings } from '../../src/config/settings.ts';

const NATS = { type: 'nats', servers: ['nats://127.0.0.1:4222'], stream: 'PLANT' };
const BUS = { type: 'pubsub', topics: ['plant/#'] };

function resolve(ingress: object, completion: object = {}) {
  const egress = [{ type: 'local', path: '/out' }];
  const a = { ingress: { type: 'records', from: NATS, write: { type: 'messages' }, ...ingress }, egress, completion };
  return resolveSettings({ component: { instances: { a } } }, { thingName: 'gw-01', stateDirectory: '/state' });
}

test('the spool is in the state directory, and is emptied unless there is an archive', () => {
  expect(resolve({}).instances).toMatchObject([
    { ingress: { type: 'records', path: '/state/spool/a/ready' }, completion: { onSuccess: 'delete' } },
  ]);
  expect(resolve({ spoolDir: '/data' }, { archiveDir: '/kept' }).instances).toMatchObject([
    { ingress: { path: '/data/ready' }, completion: { onSuccess: 'archive' } },
  ]);
});

test.for<[string, object, object?]>([
  ['ingress.ha', { ha: true, from: BUS }],
  ['ingress.maxSpoolBytes', { maxSpoolBytes: 0 }],
  ['ingress.from.lease', { from: { ...NATS, lease: '10ms' } }],
  ['ingress.from.servers', { from: { ...NATS, servers: ['nats://me:hunter2@127.0.0.1'] } }],
  ['ingress.from.deadLetterSubject', { from: { ...NATS, deadLetterSubject: 'dlq.>' } }],
  ['ingress.write.filenameStrategy', { from: BUS, write: { type: 'messages', filenameStrategy: 'stream_sequence' } }],
  ['completion.onSuccess', {}, { onSuccess: 'keep' }],
  ['completion.onExhausted', { ha: true }, { onExhausted: 'quarantine', failedDir: '/failed' }],
])('a fault in %s is named', ([path, ingress, completion]) => {
  const [fault] = resolve(ingress, completion).invalid;
  expect(fault?.reason).toContain(path);
  expect(fault?.reason).not.toContain('hunter2');
});
