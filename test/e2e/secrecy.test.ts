import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { dereference, schema, variantsOf, type Shape } from '../../src/config/schema.ts';
import { Vault } from '../../src/platform/vault/vault.ts';
import { settingsOf } from '../support/greengrass.ts';
import { startNucleus } from '../support/nucleus/nucleus.ts';
import { listen, LOOPBACK, waitFor } from '../support/processes.ts';
import { startProduct } from '../support/product.ts';
import { startS3 } from '../support/s3/server.ts';
import { listTree, readTree, scratch, writeTree } from '../support/scratch.ts';
import { giveToComponent } from '../support/users.ts';

const MARKER = 'Zq7MARKER7qZ';
/** Written apart from the product's own pattern, so that a gap in that one shows here. */
const SECRET_NAME = /password|passphrase|token|secret|(?<!host|public)key$|connectionString|headers|json$/i;

/** A marker for each secret-bearing key that the schema gives this object. */
function markersFor(shape: Shape) {
  const keys = Object.keys(dereference(shape).properties ?? {}).filter((key) => SECRET_NAME.test(key));
  return Object.fromEntries(keys.map((key) => [key, key === 'headers' ? { 'x-api': MARKER } : MARKER]));
}

const EGRESS_TYPES = variantsOf(schema.definitions!.egress, 'type');

test('a marker in every secret-bearing field shows in no log, message, reply, sidecar or metric', async () => {
  const [root, state] = [scratch(), giveToComponent(scratch())];
  const keys = { accessKeyId: 'stored', secretAccessKey: MARKER, sessionToken: MARKER };
  const role = { ...keys, accessKeyId: 'role' };
  const s3 = await startS3({ accounts: [keys, role] });
  onTestFinished(s3.stop);
  // Some servers quote the request in their error page.
  const refuser = createServer(({ url, headers }, response) =>
    response.writeHead(403).end(JSON.stringify({ url, headers })),
  );
  const port = await listen(refuser);
  onTestFinished(() => void refuser.close().closeAllConnections());

  const vault = new Vault(settingsOf(), state);
  await vault.set('good', JSON.stringify(keys));
  await vault.set('refused', JSON.stringify({ ...keys, accessKeyId: 'revoked' }));
  await vault.set('garbled', `{"secretAccessKey": ${MARKER}`);
  const bucket = { type: 's3', bucket: s3.bucket, endpointUrl: s3.url };
  const working = { role: bucket, good: { ...bucket, prefix: 'good', credentials: { $secret: 'good' } } };
  const http = { type: 'http', url: `http://${LOOPBACK}:${port}/in/?sig=${MARKER}`, headers: { 'x-api': MARKER } };
  const endpointUrl = `http://${LOOPBACK}:${port}`;
  const azure = { type: 'azure', account: 'account', container: 'box', endpointUrl };
  const failing = {
    accountKey: { ...azure, accountKey: MARKER },
    sas: { ...azure, sasToken: `sv=2022-11-02&sig=${MARKER}` },
    connection: { ...azure, connectionString: `BlobEndpoint=${endpointUrl};SharedAccessSignature=sv=1&sig=${MARKER}` },
    accessToken: { type: 'gcs', bucket: 'bucket', endpointUrl, accessToken: MARKER },
    bearer: { ...http, bearerToken: MARKER },
    basic: { ...http, username: 'gw', password: MARKER },
    refused: { ...bucket, credentials: { $secret: 'refused' } },
    garbled: { ...bucket, credentials: { $secret: 'garbled' } },
  };
  const invalid = {
    inline: { ...bucket, credentials: keys },
    address: { ...bucket, endpointUrl: `http://me:${MARKER}@${LOOPBACK}:${port}` },
    // No destination is opened for these, so a new type is covered without a server.
    ...Object.fromEntries([...EGRESS_TYPES].map(([type, shape]) => [type, { type, ...markersFor(shape), slip: 1 }])),
  };

  const instances = Object.entries({ ...working, ...failing, ...invalid }).map(([id, egress]) => {
    writeTree(root, { [`${id}/a.csv`]: 'data' });
    return {
      id,
      ingress: { path: join(root, id), readiness: { strategy: 'rename' } },
      egress: [egress],
      retry: { baseDelayMs: 50, maxDelayMs: 200, giveUpAfter: id in failing ? '1s' : null },
      completion: { onSuccess: 'delete', onExhausted: 'quarantine', failedDir: join(root, 'failed', id) },
    };
  });
  const credentials = { username: 'gw', ...markersFor(schema.definitions!.broker.properties!.credentials) };
  const document = {
    logging: { level: 'DEBUG' },
    cloud: { enabled: true, metricIntervalSecs: 1, encoding: 'json' },
    metricEmission: { targetConfig: { logFileName: join(state, 'metric.log'), intervalSecs: 1 } },
    messaging: { local: { host: LOOPBACK, port, credentials } },
    component: { instances },
  };
  const nucleus = await startNucleus({ mode: 'java', credentials: role, configuration: { ComponentConfig: document } });
  const heard: string[] = [];
  for (const bus of [nucleus.pubsub, nucleus.iotCore]) {
    bus.subscribe('#', (topic, payload) => heard.push(`${topic} ${payload.toString('latin1')}`));
  }
  const launch = (args: string[], env = {}) => {
    const product = startProduct([...args, '--state', state], env);
    onTestFinished(async () => void (await product.stop()));
    return product;
  };
  const component = launch(['run'], nucleus.env);
  const count = (type: string) => nucleus.events(type).length;
  await waitFor(component, 'files were sent', () => count('file-deleted') === Object.keys(working).length);
  await waitFor(component, 'files were given up', () => count('file-quarantined') === Object.keys(failing).length);
  await waitFor(component, 'metrics were sent', () => heard.some((message) => message.includes('/metric/')));
  for (const verb of ['get-status', 'get-configuration', 'status', 'describe', 'reload-config']) {
    await nucleus.command(verb);
  }

  const file = join(root, 'config.json');
  writeFileSync(file, JSON.stringify(document));
  const broken = join(root, 'broken.json');
  writeFileSync(broken, `{"messaging": {"local": {"credentials": {"password": ${MARKER}}}}}`);
  const commands = [
    ['check', '-c', file],
    ['check', '-c', broken],
    ['status'],
    ['status', '--json'],
    ['secret', 'list'],
  ];
  const printed = commands.map((args) => launch(args));
  await Promise.all(printed.map(({ exited }) => exited));
  await component.stop();

  const places = {
    log: component.output(),
    messages: heard.join('\n'),
    sidecars: JSON.stringify(readTree(join(root, 'failed'))),
    // Only the copy of the configuration may hold a secret.
    state: listTree(state)
      .filter((name) => name !== 'last-good.json')
      .map((name) => readFileSync(join(state, name), 'latin1'))
      .join(),
    ...Object.fromEntries(printed.map((product, index) => [commands[index].join(' '), product.output()])),
  };
  expect(places.log).toContain('DEBUG');
  expect(places.messages).toContain('***');
  expect(places.sidecars).toContain('lastError');
  expect(readdirSync(state)).toContain('metric.log');
  for (const [place, text] of Object.entries(places)) {
    expect(text, place).not.toBe('');
    expect(text.match(new RegExp(`.{0,80}(${MARKER}|${btoa(`gw:${MARKER}`)})`, 'gi')), place).toBeNull();
  }
});
