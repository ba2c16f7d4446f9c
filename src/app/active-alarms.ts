import type { Emit, EngineEvent } from '../engine/events.ts';

/** Knows which alarms are raised, so that none outlives its instance. */
export class ActiveAlarms {
  private readonly raised = new Map<string, EngineEvent>();

  constructor(private readonly emit: Emit) {}

  readonly hear: Emit = (event) => {
    if (event.active === undefined) return;
    const { instance, type, context } = event;
    const key = JSON.stringify([instance, type, 'destination' in context && context.destination]);
    if (event.active) this.raised.set(key, event);
    else this.raised.delete(key);
  };

  clear(instance: string): void {
    for (const event of this.raised.values()) {
      if (event.instance === instance) this.emit({ ...event, message: undefined, active: false });
    }
  }
}
