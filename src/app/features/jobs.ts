import type { JobScheduler } from '../../engine/jobs/scheduler.ts';
import type { Feature, Runtime } from '../runtime.ts';

const opened = new WeakMap<Runtime, JobScheduler>();

/** The scheduler is loaded by the first verb that needs it, which saves memory in a component without jobs. */
export async function jobsOf(runtime: Runtime): Promise<JobScheduler> {
  const { JobScheduler } = await import('../../engine/jobs/scheduler.ts');
  if (runtime.phase === 'stopping') throw new Error('The component is stopping');
  const { store, emit, supervisor } = runtime;
  const context = { store, emit, limits: () => runtime.settings.jobs, instances: () => supervisor.running };
  const jobs = opened.get(runtime) ?? new JobScheduler(context);
  opened.set(runtime, jobs);
  return jobs;
}

/** Resumes the jobs of earlier runs. */
export const jobs: Feature = (runtime) =>
  Promise.resolve({
    async ready() {
      if (runtime.store.get('jobs/totals')) await jobsOf(runtime);
    },
    close: () => opened.get(runtime)?.close(),
  });
