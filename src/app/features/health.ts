import { follow } from './follow.ts';
import type { Feature } from '../runtime.ts';

export const health: Feature = (runtime) => {
  const obstacle = (): string | undefined => {
    if (runtime.phase !== 'running') return runtime.phase;
    return runtime.outlets.connected ? undefined : 'not connected to the bus';
  };
  return follow(
    runtime,
    'Serving health probes',
    (settings) => settings.health,
    async (settings) =>
      settings.enabled ? (await import('../../telemetry/health.ts')).serveHealth(settings, obstacle) : undefined,
  );
};
