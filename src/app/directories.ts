import { access, constants, opendir } from 'node:fs/promises';
import { messageOf } from '../common/errors.ts';
import type { InstanceSettings } from '../config/settings.ts';
import { answers } from '../engine/disk/answering.ts';
import { NotMounted } from '../engine/disk/declared-mounts.ts';
import { makeDirectory } from '../engine/disk/durable.ts';
import type { Volumes } from '../engine/disk/volumes.ts';
import type { DirectoryRole } from '../engine/events.ts';

export interface Directory {
  readonly role: DirectoryRole;
  readonly path: string;
}

export interface Violation extends Directory {
  readonly message: string;
}

/** The directories that an instance writes to. */
export function outputsOf({ egress, completion: { archiveDir, failedDir } }: InstanceSettings): Directory[] {
  const outputs = egress.flatMap((to): Directory[] => (to.type === 'local' ? [{ role: 'egress', path: to.path }] : []));
  if (archiveDir !== undefined) outputs.push({ role: 'archive', path: archiveDir });
  if (failedDir !== undefined) outputs.push({ role: 'failed', path: failedDir });
  return outputs;
}

/** Asks all their directories at once, so that blocking calls can then avoid those that are silent. */
export async function askDirectories(instances: readonly InstanceSettings[]): Promise<void> {
  const directories = instances.flatMap((instance) => [instance.ingress, ...outputsOf(instance)]);
  await Promise.all(directories.map(({ path }) => answers(path)));
}

/**
 * An ingress directory must be there to be listed. A spool and the others are made, and must be writable. An egress
 * that is not mounted is that destination's outage. Throws for such a spool, which no policy may start without.
 */
export async function checkDirectories(instance: InstanceSettings, volumes: Volumes): Promise<Violation[]> {
  const violations: Violation[] = [];
  for (const { role, path } of [{ role: 'ingress' as const, path: instance.ingress.path }, ...outputsOf(instance)]) {
    try {
      await volumes.requireReachable(path);
      if (role === 'ingress' && !instance.ingress.records) await (await opendir(path)).close();
      else await makeDirectory(path);
      await access(path, constants.X_OK | (role === 'ingress' ? constants.R_OK : constants.W_OK));
    } catch (error) {
      if (error instanceof NotMounted && role === 'egress') continue;
      if (error instanceof NotMounted && role === 'ingress' && instance.ingress.records) throw error;
      violations.push({ role, path, message: messageOf(error) });
    }
  }
  return violations;
}
