import { readdirSync, readFileSync, statSync } from 'node:fs';
import { expect, it } from 'vitest';
import { describeWith } from '../support/debian-suite.ts';
import { startDevice, tryOnDevice } from '../support/device.ts';
import { COMPONENT_UID, PRODUCER_UID } from '../support/users.ts';

const asRoot = tryOnDevice('true', false);

await describeWith('as root, the suite', 'the rights of root', asRoot, () => {
  it('runs the product and the producers as two other users, with no privileges', async (test) => {
    const device = await startDevice(test);
    device.drop({ dropped: 'a' });
    expect(await device.producer(`node -e "fs.writeFileSync('in/written', 'b')"`).exited).toMatchObject({ code: 0 });
    for (const name of ['dropped', 'written']) expect(statSync(device.at(`in/${name}`)).uid).toBe(PRODUCER_UID);

    const product = device.start({ a: device.instance() });
    await device.until('both were moved', () => readdirSync(device.at('in')).length === 0);
    const status = readFileSync(`/proc/${product.pid}/status`, 'utf8');
    expect(status).toMatch(new RegExp(`^Uid:(\t${COMPONENT_UID}){4}$`, 'm'));
    expect(status).toMatch(/^CapEff:\t0+$/m);
  });
});
