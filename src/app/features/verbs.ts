import { withBuiltIns } from '../../control/built-in.ts';
import type { Verbs } from '../../control/dispatch.ts';
import { createJobVerbs } from '../../control/job-verbs.ts';
import { createVerbs } from '../../control/verbs.ts';
import { linksOf } from '../../telemetry/links.ts';
import { jobsOf } from './jobs.ts';
import type { Runtime } from '../runtime.ts';

/** Every verb, for every transport. The table follows the settings, so one lasts as long as the component. */
export function componentVerbs(runtime: Runtime): Verbs {
  const own = createVerbs({
    thingName: runtime.platform.thingName,
    roster: runtime.supervisor,
    emit: runtime.emit,
    droppedEvents: () => runtime.outlets.dropped.local + runtime.outlets.dropped.cloud,
  });
  const forJobs = createJobVerbs(runtime.supervisor, () => jobsOf(runtime));
  return withBuiltIns(
    { ...own, ...forJobs },
    {
      settings: () => runtime.settings,
      document: () => runtime.document,
      links: () => linksOf(runtime.settings),
      reload: () => runtime.reload(),
    },
  );
}
