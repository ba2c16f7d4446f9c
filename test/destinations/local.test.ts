import { hash } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished, vi } from 'vitest';
import { Fault } from '../../src/engine/destination.ts';
import { Volumes } from '../../src/engine/disk/volumes.ts';
import { rig } from '../support/rig.ts';
import { scratch, writeTree } from '../support/scratch.ts';
import { conforms } from './conformance.ts';
import { directoryTarget } from './directory-target.ts';

conforms('a local directory', () => {
  const path = join(scratch(), 'out');
  mkdirSync(path);
  return {
    egress: { type: 'local', path },
    chunkBytes: 16 * 1024 * 1024,
    ...directoryTarget(path),
    // Nothing refuses root, who runs these tests in containers.
    refuse() {
      const spy = vi.spyOn(Volumes.prototype, 'requireMounted').mockImplementation((directory) => {
        if (directory === path) throw new Fault('outage', 'not mounted');
      });
      onTestFinished(() => spy.mockRestore());
      return () => spy.mockRestore();
    },
  };
});

it('a file that was there already is reported with the SHA-256 that was compared', async () => {
  const component = rig();
  writeTree(component.outbox, { a: 'one' });
  component.drop({ a: 'one' });
  await component.start();
  await component.drained();
  expect(JSON.stringify(component.eventsOf('replication-completed'))).toContain(`sha256:${hash('sha256', 'one')}`);
});
