import { expect, test } from 'vitest';
import { waitForTurn } from '../../src/common/turns.ts';

test('workers that only ever block let the event loop turn, and all get on', async () => {
  let turns = 0;
  const count = () => ++turns < 3 && setImmediate(count);
  setImmediate(count);
  const work = async () => {
    let calls = 0;
    for (; turns < 3; calls++) for (let turn; (turn = waitForTurn());) await turn;
    return calls;
  };
  expect(Math.min(...(await Promise.all([work(), work(), work()])))).toBeGreaterThan(0);
});
