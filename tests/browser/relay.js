// A real relay, by default on SQLite files of its own. All of it ends with the test.

import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';

import { brokerUrl, sharedQueue, uniqueName } from './servers.js';
import { until } from './wait.js';

const binary = process.env.TEST_RELAY_BINARY;
// A developer's own OUTBOX_ variables would beat the settings file.
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('OUTBOX_')));

const SQLITE = 'import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=20).executescript(sys.argv[2])';

/**
 * A row that fails once is dead, so a backlog stays as the test made it.
 * `outboxes` has the settings of each by its name, and `prepare` is SQL that runs before the relay does.
 * Inboxes share one file, which `sql` knows as `inbox`. Without a `token`, each instance makes its own.
 */
export async function startRelay(t, { token, users, outboxes = { default: {} }, prepare, ...settings } = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'outbox-relay-browser-'));
  const config = join(folder, 'settings.json');
  const names = Object.keys(outboxes);
  const instances = [];
  t.after(async () => {
    await Promise.all(instances.map(({ kill }) => kill()));
    await rm(folder, { recursive: true });
  });
  const sql = (text, outbox = names[0]) => promisify(execFile)('python3', ['-c', SQLITE, `${join(folder, outbox)}.db`, text]);
  if (prepare) await sql(prepare);
  const defaults = {
    outboxes: names.map((name) => ({ name, url: `sqlite://${join(folder, name)}.db`, ...outboxes[name] })),
    broker: { url: brokerUrl },
    retry: { max_attempts: 1 },
    http: { listen: '127.0.0.1:0', token, users },
  };
  const inboxes = settings.inboxes?.map((inbox) => ({ url: `sqlite://${join(folder, 'inbox.db')}`, ...inbox }));
  const writeSettings = (changes) => writeFile(config, JSON.stringify({ ...defaults, ...settings, inboxes, ...changes }));
  await writeSettings();

  async function startInstance() {
    const child = spawn(binary, ['run', '--migrate', '--config', config], { env, stdio: ['ignore', 'ignore', 'pipe'] });
    const exited = once(child, 'exit');
    const kill = (signal = 'SIGKILL') => {
      child.kill(signal);
      return exited;
    };
    instances.push({ kill });
    let log = '';
    child.stderr.on('data', (text) => (log += text));
    const untilRelay = (what, probe) => until(what, probe).catch((error) => Promise.reject(new Error(`${error.message}; the relay said:\n${log}`)));
    const [url] = await untilRelay('the relay to listen', () => /http:\/\/127\.0\.0\.1:\d+\//.exec(log));
    const listen = { OUTBOX_HTTP__LISTEN: new URL(url).host };
    const { stdout } = await promisify(execFile)(binary, ['dashboard', '--config', config], { env: { ...env, ...listen } });
    const printed = new URL(stdout);
    const link = (query = '') => new URL(`${query}${printed.hash}`, printed).href;
    const call = async (path = '', body) => {
      const headers = { 'content-type': 'application/json', authorization: `Bearer ${token ?? printed.hash.replace('#token=', '')}` };
      const response = await fetch(`${url}api/v1/outboxes${path && `/${path}`}`, { headers, ...(body && { method: 'POST', body: JSON.stringify(body) }) });
      return response.json();
    };
    return { url, link, kill, call, untilRelay, hangUp: () => child.kill('SIGHUP') };
  }

  const { url, link, kill, call, untilRelay, hangUp } = await startInstance();
  for (const name of names) await untilRelay(`outbox ${name} to be led`, async () => (await call(name)).leader_report?.broker_up);
  const row = (id, outbox = names[0]) => call(`${outbox}/rows/${id}`);
  const reaches = (id, state, outbox) => untilRelay(`row ${id} to be ${state}`, async () => (await row(id, outbox)).state === state);

  return {
    url,
    /** What `dashboard` prints, with a query if one is given. */
    link,
    kill,
    call,
    sql,
    row,
    reaches,
    /** Another process with the same settings. */
    startInstance,
    /** The entries of the settings. */
    outboxes: defaults.outboxes,
    /** Has the first instance read its settings again, with these sections replaced. */
    async reload(changes) {
      await writeSettings(changes);
      hangUp();
    },
    /** Runs a command with the relay's settings. */
    command: (...words) => promisify(execFile)(binary, [...words, '--config', config], { env }),
    /** Inserts rows as they stand, in one statement. The values are SQL, and each row has the first one's columns. */
    put(rows, outbox) {
      const values = rows.map((columns) => `(${Object.values(columns)})`);
      return sql(`INSERT INTO rabbitmq_send_record (${Object.keys(rows[0])}) VALUES ${values}`, outbox);
    },
    /** Inserts a row, with flags as `send` names them, and gives its id once it is in that state, if one is given. */
    async insert(state, content, { outbox = names[0], ...flags }) {
      const options = Object.entries({ config, outbox, ...flags }).map(([name, value]) => `--${name}=${value}`);
      const { stdout } = await promisify(execFile)(binary, ['send', '--json', ...options, content], { env });
      const { id } = JSON.parse(stdout);
      if (state) await reaches(id, state, outbox);
      return id;
    },
    /** Inserts many rows that the relay leaves alone. */
    fill(state, rows, outbox) {
      const [column, value] = { dead: ['dead_at', "datetime('now')"], delivered: ['ack', '1'] }[state];
      const numbers = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${rows})`;
      return sql(`${numbers} INSERT INTO rabbitmq_send_record (routing_key, content, ${column}) SELECT 'filler', i, ${value} FROM n`, outbox);
    },
  };
}

/** The queue's name has what could break an address or become markup. */
export async function startInbox(t, settings) {
  const queue = `${uniqueName()}/?#%&é <b>`;
  const { publish } = await sharedQueue(t, queue);
  const relay = await startRelay(t, { outboxes: {}, inboxes: [{ queue }], ...settings });
  await until('the inbox to be subscribed', async () => (await relay.call()).inboxes[0].subscribed);
  const sql = (text) => relay.sql(text, 'inbox');
  /** As the relay and a worker would have left it. The values are SQL. */
  function insert(values) {
    const row = { queue: `'${queue}'`, exchange: "''", routing_key: "'orders'", content: "'body'", ...values };
    return sql(`INSERT INTO rabbitmq_receive_record (${Object.keys(row)}) VALUES (${Object.values(row)})`);
  }
  return { relay, url: relay.link(), queue, publish, sql, insert };
}
