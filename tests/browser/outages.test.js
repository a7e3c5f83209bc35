import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, lines, listedIds, openRow, region, signIn } from './page.js';
import { startProxy } from './proxy.js';
import { startRelay } from './relay.js';
import { brokerUrl, declareQueue, postgresTable, postgresUrl, uniqueName } from './servers.js';
import { becomes } from './wait.js';

const lights = (page) => page.locator('#connections dd').allTextContents();
const freshness = (page, text) => page.locator('#freshness').getByText(text).waitFor();

/** A relay whose outbox `far` is in PostgreSQL, behind a proxy. */
async function startWithFarDatabase(t, others = {}) {
  const { table, drop } = await postgresTable();
  try {
    const proxy = await startProxy(t, postgresUrl);
    return { proxy, relay: await startRelay(t, { outboxes: { ...others, far: { url: proxy.url, table } }, relay: { lease: '3s' } }) };
  } finally {
    // Hooks run in the order they were added, and the relay must be gone first.
    t.after(drop);
  }
}

describe('trouble', { concurrency: 6 }, () => {
  const it = useBrowser();

  it('shows one silent database, and keeps the lines of the others fresh', async (t, open) => {
    const { relay, proxy } = await startWithFarDatabase(t, { eu: {}, us: {} });
    const page = await open(relay.link());
    const own = await open(relay.link('?outbox=far'), { failures: /503/ });
    await headline(page, 'All clear');
    await headline(own, 'All clear');

    proxy.silence();
    await relay.call('us/pause', {});
    await becomes(() => lines(page), ['far: down', 'us: paused', 'eu: ok']);
    await headline(own, 'The outbox cannot be read');
    await freshness(own, 'Stale since');
    await page.reload();
    await becomes(() => lines(page), ['far: down', 'us: paused', 'eu: ok']);
    await own.getByRole('link', { name: 'far down' }).waitFor();
    const since = await own.locator('#freshness').textContent();
    await own.getByRole('link', { name: 'eu' }).click();
    await freshness(own, 'Live');
    await own.getByRole('link', { name: 'far' }).click();
    await freshness(own, since);

    proxy.restore();
    await becomes(() => lines(page), ['us: paused', 'eu: ok', 'far: ok']);
    await headline(own, 'All clear');
  });

  it('shows a database outage, with its last figures as stale, until it ends', async (t, open) => {
    const { relay, proxy } = await startWithFarDatabase(t);
    const id = await relay.insert('dead', 'body', { queue: uniqueName() });
    const page = await open(relay.link(), { failures: /503/ });
    await headline(page, '1 row is dead');
    await becomes(() => listedIds(page), [String(id)]);

    proxy.cut();
    await headline(page, 'The outbox cannot be read');
    await freshness(page, 'Stale since');
    assert.equal((await lights(page))[0], 'Not usable');
    await page.locator('#states.stale').waitFor();
    await region(page, 'Rows').getByText('Cannot list the rows').waitFor();

    proxy.restore();
    await headline(page, '1 row is dead');
    await freshness(page, 'Live');
    await becomes(() => page.locator('.stale').count(), 0);
  });

  it('shows a broker outage, until it ends', async (t, open) => {
    const proxy = await startProxy(t, brokerUrl);
    const queue = uniqueName();
    const relay = await startRelay(t, { broker: { url: proxy.url }, relay: { lease: '3s' } });
    const consumer = await declareQueue(t, queue);
    const page = await open(relay.link());
    await headline(page, 'All clear');

    proxy.cut();
    const id = await relay.insert('unsent', 'waited', { queue });
    await headline(page, 'The leader cannot reach the broker');
    await becomes(() => lights(page), ['Connected', 'Unreachable', 'This instance']);
    await becomes(() => listedIds(page), [String(id)]);

    proxy.restore();
    assert.deepEqual(await consumer.received(1), ['waited']);
    await headline(page, 'All clear');
  });

  it('shows a stall with its stage and cause, until it ends', async (t, open) => {
    const relay = await startRelay(t, { relay: { stall_timeout: '1s' } });
    const queue = uniqueName();
    await declareQueue(t, queue);
    await relay.sql("CREATE TRIGGER frozen BEFORE UPDATE ON rabbitmq_send_record BEGIN SELECT RAISE(ABORT, '<b>frozen</b>'); END");
    await relay.insert('unsent', 'stuck', { queue });
    const page = await open(relay.link());

    await headline(page, 'Delivery is stalled');
    assert.match(await page.locator('#explanations').textContent(), /at the write stage.*<b>frozen<\/b>.*cannot change 1 row/);
    assert.equal(await page.title(), 'Delivery is stalled · Outbox Relay');
    await relay.sql('DROP TRIGGER frozen');
    await headline(page, 'All clear');
  });

  it('follows a change of leader', async (t, open) => {
    const relay = await startRelay(t, { relay: { lease: '3s' } });
    const { leader } = await relay.call('default');
    const page = await open((await relay.startInstance()).link());
    await becomes(() => lights(page), ['Connected', 'Connected', leader]);

    await relay.kill();
    await becomes(() => lights(page), ['Connected', 'Connected', 'This instance']);
    await headline(page, 'All clear');
  });

  it('says when the relay is gone, and has the same view after its restart', async (t, open) => {
    const relay = await startRelay(t, { token: 'secret', relay: { lease: '3s' } });
    await relay.fill('dead', 1);
    // The proxy keeps the address, which another test could take while the relay is down.
    const front = await startProxy(t, relay.url);
    const page = await open(`${front.url}?state=dead`, { failures: /net::|401/ });
    await signIn(page, 'secret');
    await openRow(page, 1);

    await relay.kill('SIGTERM');
    await page.locator('#headline').getByText('The relay cannot be reached').waitFor();
    await freshness(page, 'Stale since');
    assert.equal(await page.title(), 'The relay cannot be reached · Outbox Relay');
    await relay.fill('dead', 1);

    front.pointAt((await relay.startInstance()).url);
    await page.locator('#headline').getByText('2 rows are dead').waitFor();
    await freshness(page, 'Live');
    await becomes(() => listedIds(page), ['1', '2']);
    assert.ok(await dialog(page, 'Row 1').isVisible());
  });
});
