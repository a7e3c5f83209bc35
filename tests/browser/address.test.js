import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, listedIds, openRow, press, region, signIn } from './page.js';
import { startProxy } from './proxy.js';
import { startRelay } from './relay.js';
import { uniqueName } from './servers.js';
import { becomes, until } from './wait.js';

const query = (page) => new URL(page.url()).search;
const firstId = async (page) => (await listedIds(page))[0];
const historyOf = (page) => page.evaluate(() => globalThis.navigation.entries().map(({ url }) => url));

describe('an address', { concurrency: 4 }, () => {
  const it = useBrowser();

  it('goes Back from a row to its list, and from a filter to the list before', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 1);
    await relay.fill('delivered', 1);
    const page = await open(relay.link());

    await region(page, 'Rows').getByLabel('State').selectOption('delivered');
    const detail = await openRow(page, 2);
    assert.equal(query(page), '?state=delivered&row=2');
    await page.goBack();
    await detail.waitFor({ state: 'hidden' });
    assert.deepEqual(await listedIds(page), ['2']);
    await page.goForward();
    await press(detail, 'Close');
    await detail.waitFor({ state: 'hidden' });

    await page.goBack();
    await becomes(() => listedIds(page), ['1']);
    assert.equal(await region(page, 'Rows').getByLabel('State').inputValue(), '');
    assert.equal(page.url(), relay.url);
  });

  it('keeps the page through a reload, with the way back', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 60);
    const page = await open(relay.link());

    for (const id of ['1', '26']) {
      await becomes(() => firstId(page), id);
      await press(page, 'Next');
    }
    await page.reload();
    await becomes(() => firstId(page), '51');
    await page.getByText('Page 3').waitFor();
    await press(page, 'Previous');
    await becomes(() => firstId(page), '26');
    await page.goto(`${relay.url}?after=25&after=999`);
    await becomes(() => query(page), '?after=25');
  });

  it('opens the same row in another tab, after signing in', async (t, open) => {
    const relay = await startRelay(t, { token: 'secret', outboxes: { eu: {}, us: {} } });
    const id = await relay.insert('dead', 'private', { outbox: 'us', queue: uniqueName() });
    const first = await open(relay.url, { failures: /401/ });
    await signIn(first, 'secret');
    await first.getByRole('link', { name: 'us' }).click();
    await openRow(first, id);

    const page = await open(first.url(), { failures: /401/ });
    await signIn(page, 'secret');
    await dialog(page, `Row ${id}`).getByText('private').waitFor();
    await press(page, 'Close');
    await becomes(() => query(page), '?outbox=us');
    await headline(page, '1 row is dead');
  });

  it('names an outbox, implies the first with a filter, and says when there is none', async (t, open) => {
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {} } });
    await relay.fill('dead', 1, 'eu');
    await relay.fill('dead', 2, 'us');
    const page = await open(relay.link('?outbox=us&state=dead'));
    await becomes(() => listedIds(page), ['1', '2']);

    await page.goto(`${relay.url}?state=dead`);
    await becomes(() => listedIds(page), ['1']);
    await press(page, 'Clear');
    assert.equal(query(page), '?outbox=eu');

    await page.goto(`${relay.url}?outbox=mars`);
    await headline(page, 'There is no outbox “mars”');
    await page.getByRole('link', { name: 'All 2' }).click();
    await headline(page, '2 of 2 in trouble');
  });

  it('withdraws a question when its view is left', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 1);
    const page = await open(relay.link());

    await press(await openRow(page, 1), 'Discard…');
    await dialog(page, 'Discard row 1?').waitFor();
    await page.goBack();
    await becomes(() => page.getByRole('dialog').count(), 0);
  });

  it('signs in by the printed link, whose token leaves the address and the history', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 1);
    assert.match(relay.link(), /^http:\/\/127\.0\.0\.1:\d+\/#token=[0-9a-f]+$/);
    const page = await open(relay.link('?state=dead'));

    await becomes(() => listedIds(page), ['1']);
    assert.deepEqual(await historyOf(page), [`${relay.url}?state=dead`]);
    await page.reload();
    await becomes(() => listedIds(page), ['1']);
  });

  it('shows no rows without the link, and takes one that is pasted, also after a restart', async (t, open) => {
    const relay = await startRelay(t, { relay: { lease: '3s' } });
    const queue = uniqueName();
    const id = await relay.insert('dead', 'private', { queue });
    // The proxy keeps the address through the restart.
    const front = await startProxy(t, relay.url);
    const page = await open(front.url, { failures: /401|net::/ });
    const paste = (link) => page.goto(`${front.url}${new URL(link).hash}`);

    await page.locator('#sign-in').getByText('outbox-relay dashboard').waitFor();
    assert.equal(await page.getByRole('main').isVisible(), false);
    assert.ok(!(await page.content()).includes(queue));
    await paste(relay.link());
    await becomes(() => listedIds(page), [String(id)]);

    await relay.kill('SIGTERM');
    const restarted = await relay.startInstance();
    front.pointAt(restarted.url);
    await page.getByText('The relay did not accept that token.').waitFor();
    assert.ok(!(await page.content()).includes(queue));
    await paste(restarted.link());
    await becomes(() => listedIds(page), [String(id)]);
    assert.deepEqual(new Set(await historyOf(page)), new Set([front.url]));
  });

  it('keeps the token of a link that is pasted while a refusal is on its way', async (t, open) => {
    const relay = await startRelay(t);
    let held;
    const prepare = (page) => page.route('**/overview', (route) => (held ? route.continue() : (held = route)));
    const page = await open(relay.url, { failures: /401/, prepare });

    await until('a request without a token', () => held);
    await page.goto(relay.link());
    await becomes(() => page.url(), relay.url);
    await held.continue();
    await headline(page, 'All clear');
  });

  it('shows nothing until the token is entered', async (t, open) => {
    const relay = await startRelay(t, { token: 'right-token' });
    const queue = uniqueName();
    const id = await relay.insert('dead', 'private', { queue });
    const page = await open(relay.url, { failures: /401/ });

    await signIn(page, 'wrong-token');
    await page.getByText('The relay did not accept that token.').waitFor();
    assert.equal(await page.getByRole('main').isVisible(), false);
    assert.ok(!(await page.content()).includes(queue));

    await signIn(page, 'right-token');
    await headline(page, '1 row is dead');
    await page.reload();
    assert.equal(await (await openRow(page, id)).locator('pre').textContent(), 'private');
    assert.equal(query(page), `?row=${id}`);
  });
});
