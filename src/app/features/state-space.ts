import { SpaceWatch } from '../../engine/space.ts';
import type { Feature } from '../runtime.ts';

/** Raises the alarm when the volume that holds the queue runs low. */
export const stateSpace: Feature = (runtime) => {
  const space = new SpaceWatch('state', runtime.stateDirectory, runtime.emit);
  const timer = setInterval(() => space.tick(runtime.settings.diskLowPercent), 1000);
  return Promise.resolve({ close: () => clearInterval(timer) });
};
