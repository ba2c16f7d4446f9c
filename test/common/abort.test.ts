import { expect, test } from 'vitest';
import { onAbort } from '../../src/common/wait.ts';

test('an abort reaches those who still listen', () => {
  const controller = new AbortController();
  const heard: string[] = [];
  const listen = (name: string) => onAbort(controller.signal, () => heard.push(name));
  listen('first');
  listen('gone')();
  listen('last');
  controller.abort();
  expect(heard).toEqual(['first', 'last']);
});
