import { Timer } from '../common/timer.ts';
import { messageOf } from '../common/errors.ts';
import { log } from '../common/log.ts';
import type { Settings } from '../config/settings.ts';
import { BusUnavailable } from '../protocol/bus.ts';
import type { Outgoing, Outlet } from '../protocol/outlet.ts';
import { configReport, stateReport, type ConfigReport, type StateReport } from '../protocol/reports.ts';
import { linksOf } from './links.ts';
import type { OutletName, Outlets } from './outlets.ts';

const RETRY_MS = 1000;

interface Source {
  readonly settings: Settings;
  readonly document: unknown;
  readonly outlets: Outlets;
}

interface Beat {
  readonly destination: OutletName;
  readonly intervalSecs: number;
}

/** Publishes `state` and `cfg`. */
export class Announcer {
  private timers: NodeJS.Timeout[] = [];
  private readonly life = new AbortController();
  private readonly configRetry = new Timer(this.life.signal, () => this.config());
  /** What is on its way: in an outage, keepalives must not pile up behind it. */
  private readonly beating = new Set<OutletName>();
  private readonly failing = new Set<string>();

  constructor(private readonly source: Source) {}

  /** Announces both now, and then keeps to the intervals of the settings in force. */
  restart(): void {
    this.timers.forEach(clearInterval);
    this.timers = this.beats().map(({ destination, intervalSecs }) => {
      void this.beat(destination);
      return setInterval(() => void this.beat(destination), intervalSecs * 1000);
    });
    this.config();
  }

  state(): void {
    const { enabled, destination } = this.source.settings.heartbeat;
    if (enabled) void this.beat(destination);
  }

  config(): void {
    const message = ({ config, ...extra }: ConfigReport): Outgoing => ({
      name: 'cfg',
      body: { config: { config, extra } },
    });
    this.configRetry.clear();
    void this.attempt('cfg', 'local', async (outlet) => {
      const report = configReport(this.source.document, (cut) => outlet.fits(message(cut)));
      await outlet.publish('cfg', message(report)).catch((error: unknown) => {
        // Unlike state, it has no next turn.
        if (error instanceof BusUnavailable) this.configRetry.within(RETRY_MS);
        throw error;
      });
    });
  }

  async stop(): Promise<void> {
    this.life.abort();
    this.timers.forEach(clearInterval);
    const message: Outgoing = { name: 'state', body: { state: { status: 'STOPPED' } } };
    await Promise.all(
      this.beats().map(({ destination }) => this.attempt('state', destination, (to) => to.publish('state', message))),
    );
  }

  private beats(): Beat[] {
    const { heartbeat, cloud } = this.source.settings;
    const mirror: Beat = { destination: 'cloud', intervalSecs: cloud.stateIntervalSecs };
    if (!heartbeat.enabled) return [mirror];
    return heartbeat.destination === 'northbound' ? [heartbeat] : [heartbeat, mirror];
  }

  private async beat(destination: OutletName): Promise<void> {
    if (this.beating.has(destination)) return;
    this.beating.add(destination);
    await this.attempt('state', destination, async (outlet) => {
      const message = ({ truncated, ...state }: StateReport): Outgoing => ({
        name: 'state',
        body: { state: { ...state, extra: { truncated } } },
      });
      const report = stateReport(await linksOf(this.source.settings), (cut) => outlet.fits(message(cut)));
      if (!this.life.signal.aborted)
        await outlet.publish('state', message(report), { perishable: destination !== 'local' });
    });
    this.beating.delete(destination);
  }

  /** Warns of the first failure in a row. */
  private async attempt(what: string, destination: OutletName, send: (outlet: Outlet) => Promise<void>): Promise<void> {
    const outlet = this.source.outlets.find(destination);
    const subject = `${what} (${destination})`;
    try {
      if (outlet) await send(outlet);
      this.failing.delete(subject);
    } catch (error) {
      if (!this.failing.has(subject)) log.warn(`Not published: ${subject}. ${messageOf(error)}`);
      this.failing.add(subject);
    }
  }
}
