import { hash } from 'node:crypto';
import { mkdirSync, renameSync, symlinkSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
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
    // Root runs these tests in containers. Permissions would not stop it, but a link to itself does.
    refuse() {
      renameSync(path, `${path}.away`);
      symlinkSync(path, path);
      return () => {
        unlinkSync(path);
        renameSync(`${path}.away`, path);
      };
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
