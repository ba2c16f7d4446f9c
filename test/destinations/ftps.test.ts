import { X509Certificate } from 'node:crypto';
import { chmodSync, mkdirSync, readFileSync, rmdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { Fault } from '../../src/engine/destination.ts';
import { describeWithDebian } from '../support/debian-suite.ts';
import { PROFTPD, startProftpd, startVsftpd, VSFTPD } from '../support/ftp-servers.ts';
import { startProduct } from '../support/product.ts';
import { startRcloneFtp } from '../support/rclone-ftp.ts';
import { noise, rig, tapWire } from '../support/rig.ts';
import { listTree, readTree, scratch, writeTree } from '../support/scratch.ts';
import { makeCertificates } from '../support/tls.ts';
import { conforms } from './conformance.ts';
import { accountTarget, directoryTarget } from './directory-target.ts';

const chunkBytes = 256 * 1024;

type Server = Awaited<ReturnType<typeof startProftpd>>;

async function sending(server: Server, files: Record<string, string | Buffer>, egress = {}, settings = {}) {
  const path = server.newDirectory();
  const component = rig({
    egress: [{ ...server.egress, baseDir: basename(path), chunkBytes, ...egress }],
    ...settings,
  });
  component.drop(files);
  await component.start();
  return { component, path, failure: () => component.eventsOf('replication-failed')[0]?.message };
}

async function forThisTest(starting: Promise<Server>) {
  const server = await starting;
  onTestFinished(server.stop);
  return server;
}

await describeWithDebian('FTPS with explicit TLS', PROFTPD, (programs) => {
  let server: Server;
  beforeAll(async () => void (server = await startProftpd(programs)));
  afterAll(() => server.stop());

  conforms('on ProFTPD', () => accountTarget(server, chunkBytes));

  it("takes the server's hash as proof", async () => {
    const { component } = await sending(server, { a: 'a' });
    await component.drained();
    expect(component.eventsOf('replication-completed')[0]?.context.checksum).toMatch(/^sha256:ca978112/);
  });

  it('refuses a certificate from an unknown authority, and names caPath', async () => {
    const { failure } = await sending(server, { a: 'a' }, { caPath: undefined });
    await expect.poll(failure).toContain('Set caPath');
  });

  it('trusts the certificate that is pinned and no other, and shows the line to add', async () => {
    const { fingerprint256 } = new X509Certificate(readFileSync(join(server.directory, 'server.pem')));
    for (const egress of [{ caPath: undefined }, { fingerprint: '0'.repeat(64) }]) {
      const { component, failure } = await sending(server, { a: 'a' }, egress);
      await expect.poll(failure).toContain(`"fingerprint": "${fingerprint256}"`);
      await component.stop();
    }
    const { component, path } = await sending(server, { a: 'a' }, { caPath: undefined, fingerprint: fingerprint256 });
    await component.drained();
    expect(readTree(path)).toEqual({ a: 'a' });
  });

  it('finds a temporary name that the server takes, and fails only the names that it does not', async () => {
    const picky = await forThisTest(startProftpd(programs, { extra: 'PathDenyFilter "/[.][^/]|^[.][^/]|:|[.]exe$"' }));
    const files = { a: 'a', '12:00': 'b', '12:30/c': 'c', 'd.exe': 'd' };
    const { component, path } = await sending(picky, files, {}, { retry: { maxAttempts: 2 } });
    await component.replicated(1);
    await expect.poll(() => component.eventsOf('retries-exhausted')).toHaveLength(3);
    const messages = component.eventsOf('retries-exhausted').map(({ message }) => message);
    expect(messages.filter((message) => message.includes('takes other names'))).toHaveLength(3);
    expect(messages.filter((message) => message.includes('holds ":"'))).toHaveLength(2);
    expect(component.eventsOf('destination-unreachable')).toEqual([]);
    await expect.poll(() => listTree(path)).toEqual(['a']);
  });

  it('resumes under the final name where tempSuffix is empty', async () => {
    const wire = tapWire();
    wire.tap = (_, { acknowledged }) => {
      if (!acknowledged) return;
      wire.tap = undefined;
      throw new Fault('outage', 'cut');
    };
    const large = noise(3 * chunkBytes);
    const { component, path } = await sending(server, { large }, { tempSuffix: '' });
    await component.drained();
    expect([listTree(path), wire.bytes]).toEqual([['large'], large.length]);
  });

  it('moves nothing where the server will not encrypt data connections', async () => {
    const open = await forThisTest(startProftpd(programs, { tlsRequired: 'ctrl+!data' }));
    const { path, failure } = await sending(open, { a: 'a' });
    await expect.poll(failure).toContain('will not encrypt data connections');
    expect(listTree(path)).toEqual([]);
  });

  it('gives up names that FTP cannot carry, and sends the rest', async () => {
    const { component, path } = await sending(server, { 'a\r\nb': '1', 'b ': '2', ' b': '3', '~b': '4' });
    await expect.poll(() => component.eventsOf('retries-exhausted')).toHaveLength(2);
    await component.replicated(2);
    expect(readTree(path)).toEqual({ ' b': '3', '~b': '4' });
  });

  it('sends whole files to a server that neither resumes nor hashes, within its limit on connections', async () => {
    const strict = await forThisTest(
      startProftpd(programs, { resume: false, hash: false, extra: 'MaxClientsPerHost 2' }),
    );
    const files = Object.fromEntries([...'abcdef'].map((name) => [name, name.repeat(chunkBytes * 2)]));
    const { component, path, failure } = await sending(strict, files);
    await component.drained();
    expect(failure()).toBeUndefined();
    expect(readTree(path)).toEqual(files);
  });

  it.each(['TLSProtocol TLSv1.2', 'TLSProtocol TLSv1.3\nTLSECDHCurve secp384r1'])(
    'sends and reads back under %j',
    async (extra) => {
      const particular = await forThisTest(startProftpd(programs, { hash: false, extra }));
      const { component, path, failure } = await sending(particular, { a: 'a', empty: '' });
      await component.drained();
      expect([failure(), readTree(path)]).toEqual([undefined, { a: 'a', empty: '' }]);
    },
  );

  it('keeps the source and at most one part while the rename fails, and publishes once it works', async () => {
    const path = server.newDirectory();
    mkdirSync(join(path, 'a'));
    const { component } = await sending(server, { a: 'a' }, { baseDir: path, onExisting: 'overwrite' });
    await expect.poll(() => component.eventsOf('replication-failed')[1]?.message).toMatch(/RNTO .* failed/);
    await component.stop();
    expect(listTree(component.inbox)).toEqual(['a']);
    expect(listTree(path).length).toBeLessThanOrEqual(1);
    rmdirSync(join(path, 'a'));
    await (await component.start()).drained();
    expect(readTree(path)).toEqual({ a: 'a' });
  });

  it('is reached by the built copy command, with a password from the environment', async () => {
    const [source, path] = [scratch(), server.newDirectory()];
    writeTree(source, { a: 'a' });
    const url = `ftps://gateway@${server.egress.host}:${server.port}/~/${basename(path)}`;
    const options = ['--quiet-secs', '0', '--state', scratch(), '-o', `caPath=${server.egress.caPath}`];
    const command = startProduct(['copy', source, url, ...options], {
      FILE_REPLICATOR_PASSWORD: server.login.password,
    });
    expect((await command.exited).code, command.output()).toBe(0);
    expect(readTree(path)).toEqual({ a: 'a' });
  });
});

it('sends nothing over a data connection whose certificate is not the pinned one', async () => {
  const [root, own, other] = [scratch(), await makeCertificates(scratch()), await makeCertificates(scratch())];
  const { egress, stop } = await startRcloneFtp(root, own, other);
  onTestFinished(stop);
  const fingerprint = new X509Certificate(own.cert).fingerprint256;
  const [wire, component] = [tapWire(), rig({ egress: [{ ...egress, caPath: other.caPath, fingerprint }] })];
  component.drop({ a: 'a' });
  await component.start();
  await expect.poll(() => component.eventsOf('replication-failed')[0]?.message).toContain('not the pinned one');
  expect(wire.bytes).toBe(0);
});

it('spends no round trip on asking for the data port of an upload or of its read-back', async () => {
  const root = scratch();
  const { egress, answeredLate, stop } = await startRcloneFtp(root, await makeCertificates(scratch()));
  onTestFinished(stop);
  answeredLate.add('EPSV');
  const component = rig({ egress: [egress], completion: { verify: 'checksum' } });
  component.drop({ a: 'a' });
  await (await component.start()).drained();
  expect([component.eventsOf('replication-failed'), readTree(root)]).toEqual([[], { a: 'a' }]);
});

// As pyftpdlib does for a data port that was asked for and not used.
it('takes no reply for that of another command, after a 421 that comes unasked', async () => {
  const root = scratch();
  const { egress, interjections, stop } = await startRcloneFtp(root, await makeCertificates(scratch()));
  onTestFinished(stop);
  interjections.set('EPSV', '421 Passive data channel timed out.');
  const component = rig({ egress: [egress] });
  component.drop({ a: 'a' });
  await component.start();
  await expect.poll(() => component.eventsOf('replication-failed')[0]?.message).toContain('421 Passive');
  await component.drained();
  expect([component.eventsOf('replication-failed').length, readTree(root)]).toEqual([1, { a: 'a' }]);
});

await describeWithDebian('FTPS with implicit TLS', VSFTPD, (programs) => {
  let server: Server;
  beforeAll(async () => void (server = await startVsftpd(programs)));
  afterAll(() => server.stop());

  conforms('on vsftpd', () => {
    const path = server.newDirectory();
    return {
      egress: { ...server.egress, baseDir: basename(path), chunkBytes },
      chunkBytes,
      ...directoryTarget(path),
      refuse() {
        chmodSync(path, 0o500);
        return () => chmodSync(path, 0o700);
      },
    };
  });

  it('names the verify setting for an account that may not read', async () => {
    const writeOnly = await forThisTest(startVsftpd(programs, { extra: 'download_enable=NO' }));
    const { failure } = await sending(writeOnly, { a: 'a' });
    await expect.poll(failure).toContain('set completion.verify to "size"');
  });

  it.each(['RNFR', 'RNTO'])('keeps the source and removes its part where %s is refused', async (command) => {
    const strict = await forThisTest(startVsftpd(programs, { extra: `cmds_denied=${command}` }));
    const { component, path } = await sending(strict, { a: 'a' }, {}, { retry: { maxAttempts: 1 } });
    await expect.poll(() => component.status().failed.items).toMatchObject([{ state: 'exhausted' }]);
    expect(component.status().failed.items[0]?.lastError).toMatch(new RegExp(`${command} .* failed: 550.*tempSuffix`));
    await expect.poll(() => listTree(path)).toEqual([]);
    expect(listTree(component.inbox)).toEqual(['a']);
  });

  it('drops a part that runs out of room', async () => {
    const cramped = await forThisTest(startVsftpd(programs, { fileLimit: chunkBytes }));
    const retry = { baseDelayMs: 60_000, maxDelayMs: 60_000 };
    const { path, failure } = await sending(cramped, { large: noise(8_000_000) }, { chunkBytes: '16MiB' }, { retry });
    await expect.poll(failure).toContain('451');
    expect(listTree(path)).toEqual([]);
  });
});
