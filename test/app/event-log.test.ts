import { expect, onTestFinished, test, vi } from 'vitest';
import { eventLog } from '../../src/app/logging.ts';
import { log } from '../../src/common/log.ts';

test('a missing directory is not logged as a matter of permissions', () => {
  const warn = vi.spyOn(log, 'warn').mockReturnValue();
  onTestFinished(() => warn.mockRestore());
  const message = 'ENOENT: no such file or directory';
  eventLog()({ type: 'permission-denied', instance: 'a', context: { role: 'ingress', path: '/in' }, message });
  expect(warn.mock.calls).toEqual([[`a: cannot use ingress /in: ${message}`]]);
});
