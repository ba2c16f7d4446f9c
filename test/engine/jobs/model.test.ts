import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { jobsOf } from '../../../src/app/features/jobs.ts';
import { Fault } from '../../../src/engine/destination.ts';
import { isOpen, type JobState } from '../../../src/engine/jobs/job.ts';
import { fastClocks } from '../../support/clocks.ts';
import { jobRig } from '../../support/jobs.ts';
import { tapWire, untilAborted } from '../../support/rig.ts';

const HOUR = 3600_000;
const LIMITS = { maxQueued: 7, maxQueuedPerRequester: 4, maxActive: 3, maxActivePerRequester: 2, idleTimeout: 20_000 };
const FILES = ['a1', 'a2', 'b1', 'b2', 'c1'];
const NEXT: Record<string, JobState[]> = {
  new: ['PENDING'],
  PENDING: ['ACTIVE', 'FAILED', 'CANCELLED', 'EXPIRED'],
  ACTIVE: ['PENDING', 'VALIDATED', 'FAILED', 'CANCELLED'],
};

/** The jobs that were accepted, and the state that the events last gave each. */
type Model = Map<string, { requester: string; state: JobState }>;
type World = Awaited<ReturnType<typeof createWorld>>;

const until = (holds: () => boolean) => expect.poll(holds, { interval: 5 }).toBe(true);
const count = (model: Model, states: JobState[], who?: string) =>
  [...model.values()].filter(({ state, requester }) => states.includes(state) && (who ?? requester) === requester)
    .length;
const open = (model: Model, who?: string) => count(model, ['PENDING', 'ACTIVE'], who);

/** Two instances on the real store. Each transfer hangs until a command decides how it ends. */
async function createWorld(wire: ReturnType<typeof tapWire>) {
  const site = jobRig({}, { ...LIMITS, idleTimeout: `${LIMITS.idleTimeout}ms` });
  site.config.component.instances.b = { ...site.instance, egress: [{ type: 'local', path: `${site.outbox}-b` }] };
  const hanging = new Set<(fault?: Fault) => void>();
  wire.tap = (_, { signal }) => {
    let decide: (fault?: Fault) => void;
    const decided = new Promise<void>((resolve, reject) =>
      hanging.add((decide = (fault) => (fault ? reject(fault) : resolve()))),
    );
    return Promise.race([decided, untilAborted(signal)]).finally(() => hanging.delete(decide));
  };
  site.drop(Object.fromEntries(FILES.map((name) => [name, name])));
  await site.start();
  return { site, hanging, heard: 0, jobs: () => jobsOf(site.component()) };
}

/** Replays the events into the model, so that the limits are checked at every change and not only between commands. */
function listen(model: Model, world: World) {
  const events = world.site.eventsOf('job-state-changed');
  for (const { transferId, requester, state } of events.slice(world.heard).map(({ context }) => context)) {
    expect(NEXT[model.get(transferId)?.state ?? 'new']).toContain(state);
    model.set(transferId, { requester, state });
    expect(open(model)).toBeLessThanOrEqual(LIMITS.maxQueued);
    expect(open(model, requester)).toBeLessThanOrEqual(LIMITS.maxQueuedPerRequester);
    expect(count(model, ['ACTIVE'])).toBeLessThanOrEqual(LIMITS.maxActive);
    expect(count(model, ['ACTIVE'], requester)).toBeLessThanOrEqual(LIMITS.maxActivePerRequester);
  }
  world.heard = events.length;
}

async function compare(model: Model, world: World) {
  const { table, reservations } = await world.jobs();
  listen(model, world);
  const held = [...reservations.held].map(({ job }) => job.transferId);
  expect(held.length).toBeLessThanOrEqual(LIMITS.maxActive);
  for (const [id, { state, requester }] of model) {
    const own = held.filter((other) => model.get(other)?.requester === requester);
    expect(own.length).toBeLessThanOrEqual(LIMITS.maxActivePerRequester);
    expect(table.get(id)?.state).toBe(state);
    expect(table.openFor(requester)).toBe(open(model, requester));
    if (state !== 'PENDING') expect(held.includes(id)).toBe(state === 'ACTIVE');
  }
  for (const [state, total] of Object.entries(table.counts)) expect(total).toBe(count(model, [state as JobState]));
}

function command(name: string, act: (model: Model, world: World) => unknown): fc.AsyncCommand<Model, World> {
  const run = async (model: Model, world: World) => {
    await act(model, world);
    await compare(model, world);
  };
  return { check: () => true, run, toString: () => name };
}

const request = fc
  .record({
    instance: fc.constantFrom('a', 'b'),
    glob: fc.constantFrom(...FILES, 'a*', 'b*', '*1'),
    requester: fc.constantFrom('x', 'y', 'z'),
    queueable: fc.constantFrom(true, true, false),
  })
  .map((args) =>
    command(`request ${JSON.stringify(args)}`, async (model, world) => {
      const files = FILES.filter((name) => name.includes(args.glob.replace('*', ''))).length;
      const room = () =>
        Math.min(LIMITS.maxQueued - open(model), LIMITS.maxQueuedPerRequester - open(model, args.requester));
      const [before, hadRoom] = [model.size, files <= room()];
      const { code } = await world.site.request(args);
      listen(model, world);
      expect(model.size - before).toBe(code ? 0 : files);
      if (hadRoom && args.queueable) expect(code).toBeUndefined();
      else expect([undefined, 'QUEUE_FULL', args.queueable ? undefined : 'CANNOT_START']).toContain(code);
    }),
  );

const cancel = fc.nat(9).map((pick) =>
  command(`cancel ${pick}`, async (model, { site }) => {
    const transferId = [...model.keys()].at(-1 - (pick % model.size));
    if (transferId) expect(isOpen(await site.ask('cancel-job', { transferId }))).toBe(false);
  }),
);

const finish = fc.constantFrom(undefined, undefined, 'file', 'outage', 'permanent').map((kind) =>
  command(`finish ${kind ?? 'well'}`, async (_, { hanging, site, jobs }) => {
    const running = await jobs();
    await until(() => (running.tick(0), hanging.size > 0 || running.reservations.held.size === 0));
    [...hanging][0]?.(kind && new Fault(kind, 'Injected'));
    await site.component().store.commit();
  }),
);

const idle = command('idle time-out', async (_, { jobs }) => {
  const running = await jobs();
  const before = [...running.reservations.held];
  vi.advanceTimersByTime(LIMITS.idleTimeout + 2000);
  expect(before.filter((held) => running.reservations.held.has(held))).toEqual([]);
});

const age = command('a day passes', async (_, { jobs }) => {
  vi.setSystemTime(Date.now() + 25 * HOUR);
  (await jobs()).tick(0);
});

const restart = command('restart', (_, { site }) => site.restart());

test('limits hold and no reservation leaks, in any order of request, cancel, failure, time-out and restart', async () => {
  fastClocks();
  const wire = tapWire();

  const rare = fc.constantFrom(idle, idle, age, restart, restart);
  const commands = fc.commands([request, request, request, cancel, finish, finish, rare], {
    maxCommands: 30,
    size: 'max',
  });
  const property = fc.asyncProperty(commands, async (steps) => {
    const [model, world] = [new Map() as Model, await createWorld(wire)];
    try {
      await fc.asyncModelRun(() => ({ model, real: world }), steps);

      // With the faults over, every job must end and everything that it held come back.
      wire.tap = undefined;
      for (const decide of world.hanging) decide();
      const jobs = await world.jobs();
      await until(() => (jobs.tick(0), jobs.table.open === 0 && world.site.component().store.settled));
      await compare(model, world);
      expect(jobs.reservations.held.size).toBe(0);
      for (const { id } of world.site.component().supervisor.running) {
        expect(jobs.table.demands(id).page({ limit: 1 })).toEqual([]);
        await expect.poll(() => world.site.status(id)).toMatchObject({ awaiting: { count: 0 }, inProgress: [] });
      }
    } finally {
      await world.site.stop();
    }
  });
  await fc.assert(property, { seed: 7, numRuns: 8, endOnFailure: true });
});
