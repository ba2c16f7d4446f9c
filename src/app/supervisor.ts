import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import type { InstanceSettings, Settings } from '../config/settings.ts';
import { Instance, type Engine } from '../engine/instance.ts';
import type { Disabled, Roster } from '../engine/status.ts';
import { forgetAbsent } from './absences.ts';
import type { InForce } from './in-force.ts';
import { Keeper, type Surroundings } from './keeper.ts';
import { discardPartials } from './partials.ts';
import { SharedFiles } from './shared-files.ts';

const FORGET_EVERY_MS = 6 * 3600_000;

/** Keeps the set of instances in line with the configuration, and touches only those that change. */
export class Supervisor implements Roster {
  private keepers: Keeper[] = [];
  private invalid: Settings['invalid'] = [];
  private readonly life = new AbortController();
  private forgetting = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;

  private readonly sharedFiles: SharedFiles;

  constructor(private readonly surroundings: Surroundings) {
    const isActivated = (id: string): boolean => this.running.some((instance) => instance.id === id && instance.active);
    this.sharedFiles = new SharedFiles(surroundings.store, surroundings.stateDirectory, isActivated);
  }

  get running(): Instance[] {
    return this.keepers.flatMap(({ state }) => (state instanceof Instance ? [state] : []));
  }

  get counters(): Engine['counters'] {
    return this.surroundings.counters;
  }

  get disabled(): Disabled[] {
    const failed = this.keepers.flatMap(({ state, configError }) =>
      state && !(state instanceof Instance) ? [{ ...state, ...(configError && { configError }) }] : [],
    );
    return [...failed, ...this.invalid];
  }

  /** `earlier` is what the last run had. Throws only for a directory that is not usable under the `fatal` policy. */
  async start(inForce: InForce, earlier: readonly InstanceSettings[]): Promise<void> {
    await Promise.all(earlier.map((before) => this.discardPartials(before, inForce.settings)));
    await this.apply(inForce, true);
    for (const { state, settings } of this.keepers) {
      if (state && 'role' in state && settings.onPermissionError === 'fatal') {
        throw new Error(`Instance ${settings.id} cannot start, and onPermissionError is "fatal": ${state.reason}`);
      }
    }
  }

  /** One call at a time. All that must stop do so before any starts, since two may swap their directories. */
  async apply({ settings, refused, error }: InForce, atStart = false): Promise<void> {
    clearInterval(this.timer);
    await this.forgetting;
    const leaving = new Map(this.keepers.map((keeper) => [keeper.settings.id, keeper]));
    const changes: Promise<void>[] = [];
    this.invalid = settings.invalid;
    this.keepers = settings.instances.map((instance) => {
      const keeper = leaving.get(instance.id) ?? this.keeperFor(instance);
      leaving.delete(instance.id);
      this.sharedFiles.add(instance);
      keeper.configError = error ?? refused.find(({ id }) => id === instance.id)?.reason;
      changes.push(keeper.change(instance));
      return keeper;
    });
    const removals = [...leaving.values()].map(async (keeper) => {
      await keeper.stop();
      this.sharedFiles.remove(keeper.settings.id);
      this.surroundings.alarms.clear(keeper.settings.id);
      await this.discardPartials(keeper.settings, settings);
    });
    for (const result of await Promise.allSettled([...changes, ...removals])) {
      if (result.status === 'rejected') log.error(`Cannot change an instance: ${messageOf(result.reason)}`);
    }
    // At the start, the command that runs the component lists those that are disabled.
    for (const keeper of this.keepers) await keeper.ensureRunning(atStart);
    this.forgetAbsent();
    this.timer = setInterval(() => this.forgetAbsent(), FORGET_EVERY_MS).unref();
  }

  /** Cuts short any `apply` that is under way. Wait for that before calling `stop`. */
  interrupt(): void {
    this.life.abort();
  }

  async stop(): Promise<void> {
    this.interrupt();
    clearInterval(this.timer);
    await Promise.all([this.forgetting, ...this.keepers.map((keeper) => keeper.stop())]);
  }

  private keeperFor(instance: InstanceSettings): Keeper {
    const everyInstance = (): InstanceSettings[] => this.keepers.map(({ settings }) => settings);
    return new Keeper(instance, this.surroundings, everyInstance, this.sharedFiles, this.life.signal);
  }

  private discardPartials(before: InstanceSettings, { instances }: Settings): Promise<void> {
    const after = instances.find(({ id }) => id === before.id);
    return discardPartials(before, after, this.surroundings, this.life.signal);
  }

  private forgetAbsent(): void {
    if (!this.surroundings.watch) return;
    const configured = [...this.keepers.map(({ settings }) => settings), ...this.invalid].map(({ id }) => id);
    this.forgetting = forgetAbsent(this.surroundings.store, configured, this.life.signal).catch((error: unknown) =>
      log.warn(`Cannot forget removed instances: ${messageOf(error)}`),
    );
  }
}
