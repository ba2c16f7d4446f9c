import { expect } from 'vitest';
import { componentVerbs } from '../../src/app/features/verbs.ts';
import { dispatch } from '../../src/control/dispatch.ts';
import { rig } from './rig.ts';

/** A window that is shut at any time a test runs. */
export const SHUT = { mode: 'window', open: '0 0 29 2 *', durationMins: 1 };

/** A rig whose instance `a` keeps its files and sends them only on request, unless told otherwise. */
export function jobRig(overrides: Record<string, object> = {}, limits: object = {}) {
  const site = rig({
    ...overrides,
    ingress: { readiness: { strategy: 'request' }, ...overrides.ingress },
    completion: { onSuccess: 'keep', ...overrides.completion },
  });
  site.config.component.global.jobs = limits;

  /** The verb's result, or its error. */
  async function ask(verb: string, args: object = {}, maxBytes = Infinity) {
    const fits = (result: object) => JSON.stringify(result).length <= maxBytes;
    const outcome = await dispatch(componentVerbs(site.component()), verb, { args: { ...args }, fits });
    return JSON.parse(JSON.stringify(outcome.ok ? outcome.result : outcome.error));
  }
  const request = (args: object) => ask('request-upload', { instance: 'a', ...args });
  const job = (transferId: string) => ask('get-job', { transferId });

  return Object.assign(site, {
    ask,
    request,
    job,
    /** Gives the id of the job. */
    submit: async (path: string, args: object = {}): Promise<string> =>
      (await request({ path, ...args })).jobs[0].transferId,
    async reaches(transferId: string, state: string) {
      await expect.poll(() => job(transferId), { interval: 10 }).toMatchObject({ state });
      return job(transferId);
    },
    statesOf: (id: string) =>
      site.eventsOf('job-state-changed').flatMap(({ context }) => (context.transferId === id ? [context.state] : [])),
  });
}
