import { getEventListeners } from 'node:events';
import { expect, test } from 'vitest';
import { onAbort } from '../../src/common/abort.ts';

test('an abort reaches those who still listen, through one listener on the signal', () => {
  const controller = new AbortController();
  const heard: string[] = [];
  const listen = (name: string) => onAbort(controller.signal, () => heard.push(name));
  listen('first');
  listen('gone')();
  listen('last');
  expect(getEventListeners(controller.signal, 'abort')).toHaveLength(1);
  controller.abort();
  expect(heard).toEqual(['first', 'last']);
});
