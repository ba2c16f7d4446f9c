import { createServer, type IncomingMessage } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import aws4 from 'aws4';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openCloudWatch } from '../../../src/app/features/cloudwatch.ts';
import type { Metric } from '../../../src/telemetry/metrics/metric.ts';
import { captureLog, settingsOf } from '../../support/greengrass.ts';
import { listen, LOOPBACK } from '../../support/processes.ts';

const CREDENTIALS = { accessKeyId: 'id', secretAccessKey: 'secret', sessionToken: 'token' };
const refusal = (code: string) => `<ErrorResponse><Error><Code>${code}</Code><Message>token</Message></Error>`;
const metric = (bytesQueued: number, at = Date.now()): Metric => ({
  group: 'FileReplicatorQueue',
  dimensions: { instance: 'a&b=é' },
  values: { bytesQueued },
  at,
  resolution: 60,
});

async function cloudWatch() {
  const calls: { request: IncomingMessage; body: Buffer; form: Record<string, string> }[] = [];
  const refusals: [number, string][] = [];
  const server = createServer(async (request, response) => {
    const body = await buffer(request);
    const refused = refusals.shift();
    if (!refused)
      calls.push({ request, body, form: Object.fromEntries(new URLSearchParams(gunzipSync(body).toString())) });
    const [status, text] = refused ?? [200, '<PutMetricDataResponse/>'];
    response.writeHead(status).end(text);
  });
  const targetConfig = { region: 'eu-west-1', endpointUrl: `http://${LOOPBACK}:${await listen(server)}` };
  const credentials = vi.fn(async () => CREDENTIALS);
  const target = openCloudWatch(settingsOf({ metricEmission: { targetConfig } }).metricEmission, credentials);
  onTestFinished(() => void (target.close(), server.close()));
  const values = () =>
    calls.flatMap(({ form }) =>
      Object.entries(form).flatMap(([key, value]) =>
        /^MetricData\.member\.\d+\.Value/.test(key) ? Number(value) : [],
      ),
    );
  return { target, calls, refusals, credentials, values };
}

test('a report is one PutMetricData call, signed over the bytes that are sent', async () => {
  const { target, calls } = await cloudWatch();
  const sent = metric(7);
  await target.send([sent]);
  const [{ request, body, form }] = calls;
  expect(form).toEqual({
    Action: 'PutMetricData',
    Version: '2010-08-01',
    Namespace: 'edgecommons',
    'MetricData.member.1.MetricName': 'bytesQueued',
    'MetricData.member.1.Value': '7',
    'MetricData.member.1.Unit': 'Bytes',
    'MetricData.member.1.Timestamp': new Date(sent.at).toISOString(),
    'MetricData.member.1.StorageResolution': '60',
    'MetricData.member.1.Dimensions.member.1.Name': 'instance',
    'MetricData.member.1.Dimensions.member.1.Value': 'a&b=é',
  });
  const { authorization, ...headers } = request.headers;
  const arrived = { service: 'monitoring', region: 'eu-west-1', method: 'POST', path: request.url, headers, body };
  expect(authorization).toBe(aws4.sign(arrived, CREDENTIALS).headers!.Authorization);
});

test('what is refused is held, and sent later with fresh credentials', async () => {
  const { target, refusals, credentials, values } = await cloudWatch();
  refusals.push([403, refusal('ExpiredToken')], [200, '<html>Sign in</html>']);
  await expect(target.send([metric(1)])).rejects.toThrow(/403 ExpiredToken$/);
  await expect(target.send([metric(2)])).rejects.toThrow('no CloudWatch reply');
  await target.send([metric(3)]);
  expect(values()).toEqual([1, 2, 3]);
  expect(credentials).toHaveBeenCalledTimes(2);
});

test('only the latest are held, and none too old to be accepted', async () => {
  const { target, refusals, values } = await cloudWatch();
  refusals.push([503, '']);
  await expect(target.send(Array.from({ length: 2100 }, (_, index) => metric(index)))).rejects.toThrow('503');
  await target.send([metric(-1, 0)]);
  expect(values()).toEqual(Array.from({ length: 2000 }, (_, index) => 100 + index));
});

test('a batch that can never be accepted does not hold up the next', async () => {
  const { target, refusals, values } = await cloudWatch();
  const lines = captureLog();
  refusals.push([400, refusal('InvalidParameterValue')]);
  await target.send([metric(1)]);
  await target.send([metric(2)]);
  expect(values()).toEqual([2]);
  expect(lines).toEqual([expect.stringContaining('InvalidParameterValue')]);
});
