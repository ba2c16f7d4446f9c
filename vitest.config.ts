import { defineConfig } from 'vitest/config';

/** These run the product and the producers as different users; see test/support/users.ts. */
const ON_A_DEVICE = ['test/{e2e,campaign}/**/*.test.ts'];

export default defineConfig({
  test: {
    setupFiles: ['test/support/environment.ts', 'test/support/stop-leftovers.ts'],
    maxWorkers: 3,
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 20_000, interval: 20 } },
    projects: [
      { extends: true, test: { name: 'parts', include: ['test/**/*.test.ts'], exclude: ON_A_DEVICE } },
      {
        extends: true,
        test: {
          name: 'device',
          include: ON_A_DEVICE,
          globalSetup: ['test/support/install.ts'],
          setupFiles: ['test/support/separate-users.ts'],
        },
      },
    ],
  },
});
