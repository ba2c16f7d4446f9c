import { followSettings } from './follow-settings.ts';
import type { Feature } from '../runtime.ts';

export const health: Feature = (runtime) => {
  const notReadyReason = (): string | undefined => {
    if (runtime.phase !== 'running') return runtime.phase;
    return runtime.publishers.connected ? undefined : 'not connected to the bus';
  };
  return followSettings(
    runtime,
    'Serving health probes',
    (settings) => settings.health,
    async (settings) =>
      settings.enabled
        ? (await import('../../telemetry/http-server.ts')).serveHealth(settings, notReadyReason)
        : undefined,
  );
};
