import { mkdirSync, rmdirSync, symlinkSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { rig } from '../support/rig.ts';
import { readTree } from '../support/scratch.ts';

const disabled = (component: ReturnType<typeof rig>) => component.component().supervisor.disabled;

describe('a missing ingress', () => {
  it('disables its instance, which starts when the directory appears', async () => {
    const component = rig({ ingress: { rescanSecs: 1 } });
    rmdirSync(component.inbox);
    await component.start();
    expect(disabled(component)).toMatchObject([{ id: 'a', role: 'ingress', path: component.inbox }]);
    component.drop({ a: 'a' });
    await expect.poll(() => disabled(component)).toEqual([]);
    await component.drained();
    expect(component.eventsOf('permission-denied')).toMatchObject([{ instance: 'a', context: { role: 'ingress' } }]);
  });

  it('stops the component under onPermissionError: fatal', async () => {
    const component = rig({ onPermissionError: 'fatal' });
    rmdirSync(component.inbox);
    await expect(component.start()).rejects.toThrow(`source: ${component.inbox}`);
  });

  it('is waited for by a running instance under onPermissionError: retain', async () => {
    const component = rig({ onPermissionError: 'retain' });
    rmdirSync(component.inbox);
    await component.start();
    expect(disabled(component)).toEqual([]);
    component.drop({ a: 'a' });
    await component.drained();
  });
});

it('an ingress that cannot be looked at is no fault of the configuration, and is probed again', async () => {
  const component = rig({ ingress: { rescanSecs: 1 } });
  rmdirSync(component.inbox);
  // Unlike a mode, a loop stops root as well.
  symlinkSync('in', component.inbox);
  await component.start();
  expect(disabled(component)).toMatchObject([{ role: 'ingress', reason: expect.stringContaining('ELOOP') }]);
  expect(component.eventsOf('config-rejected')).toEqual([]);
  unlinkSync(component.inbox);
  component.drop({ a: 'a' });
  await expect.poll(() => disabled(component)).toEqual([]);
  await component.drained();
});

it('logs once why an instance does not start after an update', async () => {
  const component = await rig().start();
  component.instance.egress.push({ type: 'local', path: component.outbox, fsync: false });
  await component.component().reload();
  await component.component().reload();
  expect(component.logged.filter((line) => line.includes('disabled'))).toEqual([
    'Instance a is disabled: destinations local#2 and local#1 write to the same place',
  ]);
});

it('an id too long for the store disables only its own instance', async () => {
  const component = rig();
  const ingress = { path: join(component.root, 'other') };
  mkdirSync(ingress.path);
  component.config.component.instances['b'.repeat(2000)] = { ...component.instance, ingress };
  await component.start();
  expect(disabled(component)).toMatchObject([{ reason: expect.stringContaining('at most 200 characters') }]);
  component.drop({ a: 'a' });
  await component.drained();
});

it('runs the good instances beside a bad one', async () => {
  const component = rig();
  component.config.component.instances.b = { ...component.instance, retyr: {} };
  component.drop({ a: 'a' });
  await (await component.start()).drained();
  expect(disabled(component)).toEqual([{ id: 'b', reason: expect.stringMatching(/retyr.*retry/) }]);
  expect(component.eventsOf('component-ready')).toMatchObject([{ context: { instances: 1 } }]);
});

it('touches no file of an instance that is not enabled', async () => {
  const component = rig({ enabled: false });
  component.drop({ a: 'a' });
  await component.start();
  expect(component.status()).toMatchObject({ active: false, configuredEnabled: false });
  await component.running().scan();
  await expect.poll(() => component.component().store.settled && component.running().drained).toBe(true);
  await component.stop();
  expect(readTree(component.inbox)).toEqual({ a: 'a' });
});

describe('overlaps', () => {
  it.each([
    ['a link', (root: string) => ({ path: join(root, 'link') })],
    ['a prefix', (root: string) => ({ path: root, prefix: 'in' })],
  ])('an egress that is the ingress through %s is refused', async (_, egress) => {
    const component = rig((root) => ({ egress: [{ type: 'local', ...egress(root) }] }));
    symlinkSync('in', join(component.root, 'link'));
    await component.start();
    expect(disabled(component)).toMatchObject([{ reason: expect.stringContaining('the source directory itself') }]);
  });

  it('one instance may feed another, but not in a circle', async () => {
    const component = rig();
    const onward = (to: string) => ({
      ...component.instance,
      ingress: { ...component.instance.ingress, path: component.outbox },
      egress: [{ type: 'local', path: join(component.root, to) }],
    });
    component.config.component.instances.b = onward('last');
    component.drop({ a: 'a' });
    await (await component.start()).replicated(1, 'b');
    component.config.component.instances.b = onward('in');
    await component.restart();
    expect(disabled(component).map(({ reason }) => reason)).toEqual([
      'its files come back to it through instance "b"',
      'its files come back to it through instance "a"',
    ]);
  });
});
