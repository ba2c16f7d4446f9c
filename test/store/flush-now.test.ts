import { expect, it, vi } from 'vitest';
import { Store } from '../../src/store/store.ts';
import { scratch } from '../support/scratch.ts';

vi.mock('node:timers/promises', async (original) => ({
  ...(await original<object>()),
  setTimeout: () => new Promise(() => undefined),
}));

it('commits when hurried, though its turn never comes', async () => {
  const store = await Store.open(scratch());
  for (let count = 0; count < 100; count++) {
    store.set('count', count);
    store.flushNow();
    await store.commit();
    expect(store.isDurable('count')).toBe(true);
  }
  await store.close();
});
