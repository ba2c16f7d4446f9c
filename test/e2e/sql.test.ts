// SQL_MESSAGES=100000 runs the kills at full size, as `npm run soak` does.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createServer } from 'node:tls';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { device, sqlSuite } from '../destinations/sql-suite.ts';
import { describeWith } from '../support/debian-suite.ts';
import { debian } from '../support/debian.ts';
import { NATS, startNats, type Nats } from '../support/nats.ts';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.ts';
import { POSTGRES, startPostgres, type Postgres } from '../support/postgres.ts';
import { freePort, listen, LOOPBACK, run, waitFor } from '../support/processes.ts';
import { PRODUCT, runArguments, startProduct } from '../support/product.ts';
import { listTree, scratch } from '../support/scratch.ts';
import { makeCertificates } from '../support/tls.ts';

const FULL_SIZE = Number(process.env.SQL_MESSAGES);
const [MESSAGES, KILLS, timeout] = FULL_SIZE ? [FULL_SIZE, 25, 600_000] : [1000, 2, 60_000];
const ID = { id: 'int64' } as const;

const hasFiles = (directory: string) => existsSync(directory) && listTree(directory).length > 0;

const fetching = Promise.all([debian(POSTGRES), debian(NATS), debian(PGBOUNCER)]);

await describeWith('PostgreSQL', "Debian's servers", fetching, ([programs, natsPrograms, poolerPrograms]) => {
  let server: Postgres;
  beforeAll(async () => void (server = await startPostgres(programs)));
  afterAll(() => server.close());

  sqlSuite(async () => {
    const { egress, connect } = await server.newSchema();
    const client = await connect();
    onTestFinished(() => client.end());
    await client.query("SET timezone = 'UTC'");
    return { egress, query: async (text) => (await client.query({ text, rowMode: 'array' })).rows };
  });

  test('checks the certificate and the password, and never repeats the password', async () => {
    const { egress } = await server.newSchema();
    const probe = async (changes: object) =>
      (await device({ ...egress, ...changes })).destination.probe(new AbortController().signal);
    expect(await probe({})).toMatch(/^logged in to PostgreSQL \d+\.\d+ over TLS$/);
    expect(await probe({ tls: false })).toMatch(/without TLS$/);
    await expect(probe({ caPath: undefined })).rejects.toThrow('Set caPath');
    const refusal = await probe({ password: 'not-this-one' }).catch((error) => error);
    expect(refusal).toMatchObject({ kind: 'outage', denied: true });
    expect(refusal.message).not.toContain('not-this-one');
  });

  test('finds hundreds of refused rows without sending the batch more than twice', async () => {
    const { egress, query } = await server.newSchema();
    await query('CREATE TABLE t (id bigint CHECK (id % 4 > 0), note text)');
    const { batch, destination, refused } = await device(egress);
    const rows = Array.from({ length: 1500 }, (_, id) => [id, 'x'.repeat(100)]);
    const { send, upload } = batch('t', { ...ID, note: 'text' }, rows);
    await send();
    expect(await query('SELECT count(*)::int FROM t')).toEqual([{ count: 1125 }]);
    expect(refused).toEqual([375]);
    destination.traffic.update();
    // The rest is the dead letters.
    expect(destination.traffic.sent / upload.content.size).toSatisfy((ratio: number) => ratio > 2 && ratio < 4);
  });

  test('blames the row for a deferred constraint, a trigger and a domain that is too short', async () => {
    const { egress, query } = await server.newSchema();
    await query(`CREATE DOMAIN short AS varchar(2);
      CREATE TABLE t (id bigint UNIQUE DEFERRABLE INITIALLY DEFERRED, note short);
      CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS 'DECLARE n int; BEGIN
        ASSERT NEW.id <> 14; SELECT 1 INTO STRICT n WHERE NEW.id <> 15; RAISE ''unlucky''; END';
      CREATE TRIGGER guard BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id > 12) EXECUTE FUNCTION guard()`);
    const { batch } = await device(egress);
    await batch('t', ID, [[1], [1]]).send();
    await batch('t', { ...ID, note: 'text' }, [[13], [14], [15], [2, 'long'], [3]]).send();
    expect(await query('SELECT id::int FROM t ORDER BY id')).toEqual([{ id: 1 }, { id: 3 }]);
    expect(await query('SELECT count(*)::int FROM file_replicator_dead_letters')).toEqual([{ count: 5 }]);
  });

  test("follows a change of a column's type at once", async () => {
    const { egress, query } = await server.newSchema();
    await query('CREATE TABLE t (id bigint PRIMARY KEY, level smallint, v bigint)');
    const { batch, refused } = await device(egress);
    const upsert = (row: number[]) =>
      batch('t', { ...ID, level: 'double', v: 'int64' }, [row], { key: ['id'], version: 'v' }).send();
    await upsert([1, 20, 1]);
    await query('ALTER TABLE t ALTER level TYPE double precision');
    await upsert([1, 20.4, 2]);
    expect([refused, await query('SELECT level FROM t')]).toEqual([[], [{ level: 20.4 }]]);
  });

  test('makes no dead letters when the table is at fault, and says what it lacks', async () => {
    const { egress, user, query, asAdmin } = await server.newSchema();
    await asAdmin(`CREATE TABLE t (id bigint); GRANT ALL ON t TO ${user}; CREATE TABLE locked (id bigint)`);
    const { batch } = await device(egress);
    const fails = (text: string) => ({ kind: 'file', message: expect.stringContaining(text) });
    const wider = batch('t', { ...ID, more: 'text' }, [[1]]);
    await expect(wider.send()).rejects.toMatchObject(fails('Cannot add "more" text to the table t: must be owner'));
    const keyed = batch('mine', { ...ID, v: 'int64' }, [[1, 1]], { key: ['id'], version: 'v' });
    await query('CREATE TABLE mine (id bigint)');
    await expect(keyed.send()).rejects.toMatchObject(fails('unique index'));
    await expect(batch('locked', ID, [[1]]).send()).rejects.toMatchObject(fails('permission denied'));
    expect(await query('SELECT * FROM file_replicator_dead_letters')).toEqual([]);
  });

  test('lets go at once when it is aborted behind a lock', async () => {
    const { egress, connect, query } = await server.newSchema();
    const { batch } = await device(egress);
    await batch('t', ID, [[1]]).send();
    const rival = await connect();
    await rival.query('BEGIN; LOCK t');
    const [controller, { send }] = [new AbortController(), batch('t', ID, [[2]])];
    const sending = send({ signal: controller.signal });
    await expect.poll(() => query('SELECT 1 FROM pg_locks WHERE NOT granted')).toHaveLength(1);
    controller.abort(new Error('Nothing moved'));
    await expect(sending).rejects.toThrow('Nothing moved');
    await rival.end();
    await send();
    expect(await query('SELECT id::int FROM t ORDER BY id')).toEqual([{ id: 1 }, { id: 2 }]);
  });

  test('takes a connection that ends in the middle of a copy for an outage', async () => {
    const { egress, user, query, asAdmin } = await server.newSchema();
    const { send, upload } = (await device(egress)).batch('t', ID, [[1], [2]]);
    const kill = () =>
      asAdmin(`SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '${user}'`);
    const pump: typeof upload.pump = (write, range) =>
      (range?.start ? kill() : Promise.resolve()).then(() => upload.pump(write, range));
    await expect(send({ pump })).rejects.toMatchObject({ kind: 'outage' });
    await send();
    expect(await query('SELECT count(*)::int FROM t')).toEqual([{ count: 2 }]);
  });

  test('keeps its settings behind a pooler, and knows when that refuses the password', async () => {
    const { egress, user, query, asAdmin } = await server.newSchema();
    await query(`CREATE TABLE t (id bigint CHECK (id > 0), flush text DEFAULT current_setting('synchronous_commit'),
      locks text DEFAULT current_setting('lock_timeout'),
      idle text DEFAULT current_setting('idle_in_transaction_session_timeout'))`);
    await asAdmin(`ALTER USER ${user} SET synchronous_commit = off;
      CREATE FUNCTION bounded() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
        ASSERT current_user <> '${user}' OR current_setting('lock_timeout') = '30s', 'It could wait for ever'; END$$;
      CREATE EVENT TRIGGER bounded ON ddl_command_start EXECUTE FUNCTION bounded()`);
    const pooled = await startPgBouncer(poolerPrograms, egress);
    const { batch, refused } = await device(pooled);
    await batch('t', ID, [[1]]).send();
    await batch('t', ID, [[2], [-3]]).send();
    const settings = { flush: 'local', locks: '30s', idle: '5min' };
    expect(await query('SELECT * FROM t ORDER BY id')).toEqual(['1', '2'].map((id) => ({ id, ...settings })));
    expect(refused).toEqual([1]);

    const { destination } = await device({ ...pooled, password: 'an-old-one' });
    await expect(destination.probe(new AbortController().signal)).rejects.toMatchObject({ denied: true });
  });

  test('takes a session that the server ends for lasting too long for an outage', async () => {
    const { egress, query } = await server.newSchema();
    await query(`CREATE TABLE t (id bigint);
      CREATE FUNCTION expire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE SQLSTATE ''25P04''; END';
      CREATE TRIGGER expire BEFORE INSERT ON t EXECUTE FUNCTION expire()`);
    await expect((await device(egress)).batch('t', ID, [[1]]).send()).rejects.toMatchObject({ kind: 'outage' });
  });

  describe('through the product', () => {
    type Schema = Awaited<ReturnType<Postgres['newSchema']>>;

    function node(nats: Nats, write: object, instance: object, ingress: object = {}) {
      const home = scratch();
      const from = { type: 'nats', servers: [nats.url], stream: 'PLANT', ackWait: '1s', lease: '1s' };
      const retry = { baseDelayMs: 50, maxDelayMs: 300 };
      const plant = { ingress: { type: 'records', from, write, ...ingress }, retry, ...instance };
      const args = runArguments(home, { component: { instances: { plant } } });
      function start(...more: string[]) {
        const product = startProduct([...args, ...more]);
        onTestFinished(async () => void (await product.stop('SIGKILL')));
        return product;
      }
      async function once() {
        const product = start('--once');
        return { ...(await product.exited), output: product.output() };
      }
      return { start, once, ready: join(home, 'state/spool/plant/ready') };
    }

    /** Zero while the table or the server is not there. */
    const count = ({ query }: Schema, table: string) =>
      query(`SELECT count(*)::int FROM ${table}`).then(
        ([row]) => row.count as number,
        () => 0,
      );
    const tables = (more: object) => ({ type: 'tables', every: '200ms', tables: more });
    const READING = { reading: { subject: 'plant.reading' } };

    test(
      `gives ${MESSAGES} messages as many rows, through kills and a crash of the database`,
      { timeout },
      async () => {
        const [nats, schema] = [await startNats(natsPrograms), await server.newSchema()];
        const plant = node(nats, tables(READING), { egress: [schema.egress] });
        const share = MESSAGES / KILLS;
        for (let round = 0; round < KILLS; round++) {
          await nats.fill(share, (number) => `{"id":${round * share + number},"field${round}":true}`);
          const [before, product] = [await count(schema, 'reading'), plant.start()];
          // Kills fall in turn just after a commit, and while a batch is on its way.
          const loading = async () => (await count(schema, 'reading')) > before;
          // A batch can come and go between two looks at the spool.
          await waitFor(product, 'it was loading', () => (round % 2 === 1 && hasFiles(plant.ready)) || loading());
          if (round === 0) {
            await server.stop();
            await server.start();
          }
          await product.stop('SIGKILL');
        }
        const product = plant.start();
        const isDone = async () => (await count(schema, 'reading')) >= MESSAGES && !hasFiles(plant.ready);
        await waitFor(product, 'it had loaded them all', isDone);
        await expect.poll(nats.durable).toMatchObject({ num_pending: 0, num_ack_pending: 0 });
        await product.stop();
        expect(await plant.once()).toMatchObject({ code: 0 });
        const totals = await schema.query('SELECT count(*)::int AS rows, count(DISTINCT id)::int AS ids FROM reading');
        expect(totals).toEqual([{ rows: MESSAGES, ids: MESSAGES }]);
      },
    );

    test('loads tables, upserts and dead letters beside files, and gives neither what the other takes', async () => {
      const [nats, schema, out] = [await startNats(natsPrograms), await server.newSchema(), scratch()];
      await schema.query('CREATE TABLE reading (id bigint CHECK (id > 0))');
      const write = tables({
        Reading: { subject: 'plant.reading', timestamps: { at: 'ms' }, compression: 'gzip' },
        sensor: { subject: 'plant.sensor', snapshotBy: ['id'], columns: ['state'] },
      });
      const hook = join(scratch(), 'hook.cjs');
      writeFileSync(hook, "exports.beforeConvert = (row) => { if (row.id === 13) throw new Error('unlucky'); };");
      const plant = node(nats, { ...write, hook }, { egress: [schema.egress, { type: 'local', path: out }] });
      for (const text of ['{"id":1,"at":1000,"v":20}', '{"id":2,"v":"high"}', '{"id":-3,"v":1}', '{', '{"id":13}']) {
        await nats.publish(text);
      }
      await nats.publish('[{"id":7,"state":"on"},{"id":7,"state":"off"},{"id":8,"state":"on"}]', 'plant.sensor');
      const first = await plant.once();
      expect(first).toMatchObject({ code: 1, output: expect.stringContaining('rows-refused') });
      await nats.publish('{"id":8,"state":"gone"}', 'plant.sensor');
      const second = await plant.once();
      expect(second.code, second.output).toBe(0);

      expect(await schema.query('SELECT * FROM reading ORDER BY id')).toEqual([
        { id: '1', at: new Date(1000), v: 20, _rescued: null },
        { id: '2', at: null, v: null, _rescued: { v: 'high' } },
      ]);
      const sensors = await schema.query('SELECT id, state FROM sensor ORDER BY id');
      expect(sensors).toEqual([
        { id: 7, state: 'off' },
        { id: 8, state: 'gone' },
      ]);
      const letters = await schema.query('SELECT table_name FROM file_replicator_dead_letters ORDER BY 1');
      expect(letters).toEqual(['Reading', 'Reading', null].map((name) => ({ table_name: name })));
      const kinds = listTree(out).map((name) => name.replace(/_[\d._]+\./, '.'));
      expect([...new Set(kinds)]).toEqual(['Reading.csv.gz', '_dead-letters.jsonl']);
      expect(listTree(plant.ready)).toEqual([]);
    });

    test('stops in the middle of a batch when the allowance is spent', async () => {
      const [nats, schema] = [await startNats(natsPrograms), await server.newSchema()];
      const [rowBytes, bytes] = [1000, 200_000];
      const rows = Array.from({ length: 400 }, () => ({ note: 'x'.repeat(rowBytes) }));
      await nats.publish(JSON.stringify(rows));
      const limits = { allowance: { bytes, per: 'month' } };
      const product = node(nats, tables(READING), { egress: [schema.egress], limits }).start();
      await waitFor(product, 'the allowance was spent', () => product.output().includes('allowance-spent'));
      await product.stop();
      const share = ((await count(schema, 'reading')) * rowBytes) / bytes;
      expect(share).toBeGreaterThan(0.6);
      expect(share).toBeLessThan(1);
    });

    test('keeps one row for a message that two devices read, and both when the stream starts over', async () => {
      const [nats, schema] = [await startNats(natsPrograms), await server.newSchema()];
      const instance = { egress: [{ ...schema.egress, messagesTable: 'events' }] };
      const pass = async () =>
        expect(await node(nats, { type: 'messages' }, instance).once()).toMatchObject({ code: 0 });
      await nats.publish('{"n":12345678901234567890}');
      await pass();
      await schema.query(`INSERT INTO events (idempotency_key, time_ns, payload)
        VALUES ('stream-sequence:PLANT:2', 0, '{"n":"of an earlier stream"}')`);
      await nats.manager.consumers.delete('PLANT', (await nats.durable())!.name);
      await nats.publish('{"n":2}');
      await pass();
      const rows = await schema.query("SELECT idempotency_key AS key, payload->>'n' AS n FROM events ORDER BY time_ns");
      expect(rows).toEqual([
        { key: 'stream-sequence:PLANT:2', n: 'of an earlier stream' },
        { key: 'stream-sequence:PLANT:1', n: '12345678901234567890' },
        { key: 'stream-sequence:PLANT:2', n: '2' },
      ]);
      expect(await schema.query('SELECT * FROM file_replicator_dead_letters')).toEqual([]);
    });

    test('does not double a batch that a standby builds again', async () => {
      const [nats, schema, out] = [await startNats(natsPrograms), await server.newSchema(), scratch()];
      const ha = (files: object) => node(nats, tables(READING), { egress: [schema.egress, files] }, { ha: true });
      await nats.fill(5, (id) => `{"id":${id}}`);
      const primary = ha({ type: 'http', url: `http://${LOOPBACK}:${await freePort()}` }).start();
      await waitFor(primary, 'the database had the batch', async () => (await count(schema, 'reading')) > 0);
      await primary.stop('SIGKILL');
      const standby = ha({ type: 'local', path: out });
      await waitFor(standby.start(), 'the batch was finished', () => hasFiles(out) && !hasFiles(standby.ready));
      expect(await count(schema, 'reading')).toBe(5);
    });

    test('has check log in with a secret, and reach an Oracle listener through a private authority', async () => {
      const { egress } = await server.newSchema();
      const { password, ...rest } = egress;
      const { caPath, cert, key } = await makeCertificates(scratch());
      let greeting = '';
      const listener = createServer({ cert, key }, (socket) =>
        socket.on('error', () => undefined).once('data', (data) => ((greeting += data), socket.end())),
      );
      onTestFinished(() => void listener.close());
      const url = `oracle://gateway@${LOOPBACK}:${await listen(listener)}`;
      const [home, secretPath] = [scratch(), join(scratch(), 'login')];
      writeFileSync(secretPath, JSON.stringify({ password }), { mode: 0o644 });
      const plant = {
        ingress: { type: 'records', from: { type: 'pubsub', topics: ['a'] }, write: { type: 'messages' } },
        egress: [
          { ...rest, credentials: { $secret: 'login' } },
          { type: 'sql', url: `${url}/trusted`, password, caPath },
          { type: 'sql', url: `${url}/unknown`, password },
        ],
      };
      const args = runArguments(home, { component: { instances: { plant } } }).slice(1);
      await run(PRODUCT, ['secret', 'set', 'login', '--file', secretPath, ...args]);
      const check = startProduct(['check', ...args]);
      await check.exited;
      expect(check.output()).toMatch(/postgres: logged in to PostgreSQL [\d.]+ over TLS/);
      expect(check.output()).toMatch(/trusted: Cannot log in .*NJS-5/);
      expect(check.output()).toMatch(/unknown: Cannot log in .*Set caPath/);
      expect(check.output()).not.toContain(password);
      expect(greeting).not.toBe('');
    });
  });
});
