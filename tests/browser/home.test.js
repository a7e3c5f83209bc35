import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { headline, lines, press, region } from './page.js';
import { startRelay } from './relay.js';
import { deleteQueue, uniqueName } from './servers.js';
import { becomes, DEADLINE_MS, until } from './wait.js';

describe('the first page', { concurrency: 4 }, () => {
  const it = useBrowser();

  it('lists every outbox and inbox, the worst first, as do the links and the title', async (t, open) => {
    const missing = uniqueName();
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {}, asia: {} }, inboxes: [{ queue: missing }], relay: { stall_timeout: '1h' } });
    await relay.insert('dead', 'body', { outbox: 'asia', queue: uniqueName() });
    await relay.call('us/pause', {});
    await relay.insert('unsent', 'body', { outbox: 'us', queue: uniqueName() });
    const page = await open(relay.link());

    await becomes(() => lines(page), [`${missing} inbox: unsubscribed`, 'asia: dead rows', 'us: paused', 'eu: ok']);
    assert.equal(await page.title(), '3 of 4 in trouble · Outbox Relay');
    const cells = (name) => page.getByRole('row').filter({ has: page.getByRole('link', { name }) }).getByRole('cell').allTextContents();
    const reads = (name, pattern) => until(`${name}'s line to match ${pattern}`, async () => pattern.test((await cells(name)).join('|')));
    await reads('asia', /^asia\|dead rows\|1\|.*\|1 row is dead\..*NO_ROUTE/);
    await reads('us', /^us\|paused\|1\|.*\ds.*\|Publishing is paused\./);

    await page.getByRole('link', { name: 'us' }).click();
    await headline(page, 'Publishing is paused');
    const links = () => page.getByRole('navigation', { name: 'Outboxes' }).getByRole('link').allInnerTexts();
    assert.deepEqual(await links(), ['All 4\n3 in trouble', 'eu', 'us\npaused', 'asia\ndead rows', `${missing}\ninbox\nunsubscribed`]);
    assert.equal(await page.title(), 'Publishing is paused · 2 others in trouble · us · Outbox Relay');

    await page.getByRole('link', { name: 'eu' }).click();
    await press(page, 'Pause');
    await press(page.getByRole('dialog'), 'Pause');
    // The headline can change before the question has its answer, and until then the question stays.
    await page.getByRole('dialog').waitFor({ state: 'detached' });
    await headline(page, 'Publishing is paused');
    assert.equal((await relay.call('asia')).paused, false);
    await page.goBack();
    await page.goBack();
    await region(page, 'Outboxes and inboxes').waitFor();
    assert.equal(await page.getByRole('button', { name: /Pause|Resume/ }).count(), 0);
  });

  it('holds 256 lines, keeps the focus when they are sorted anew, and fits a phone', async (t, open) => {
    const relay = await startRelay(t, { outboxes: { 'shard-200': {} } });
    // One real outbox stands for all, since 256 would take most of a small machine.
    const own = (await relay.call()).outboxes[0];
    const status = await relay.call('shard-200');
    const outboxes = Array.from({ length: 256 }, (_, index) => ({ ...own, name: `shard-${index}`, status: { ...status }, error: null, failure: null }));
    for (const { status: paused } of outboxes.slice(10, 30)) paused.paused = true;
    const prepare = (page) => page.route('**/overview', (route) => route.fulfill({ json: { version: '0', outboxes, inboxes: [], topology_gaps: [], restart_needed: [] } }));
    const page = await open(relay.link(), { prepare, viewport: { width: 360, height: 740 } });
    const link = page.locator('#home-body a[href="?outbox=shard-200"]');
    const hasFocus = () => link.evaluate((node) => node.matches(':focus'));

    await becomes(async () => (await lines(page)).length, 256);
    await link.focus();
    Object.assign(outboxes[200], { status: null, error: `<b>${'x'.repeat(200)}</b>` });
    await becomes(async () => (await lines(page)).slice(0, 2), ['shard-200: down', 'shard-10: paused']);
    assert.ok(await hasFocus());
    assert.ok((await page.locator('#home-body tr').first().textContent()).includes(outboxes[200].error));
    assert.equal(await page.locator('html').evaluate((node) => node.scrollWidth - node.clientWidth), 0);

    await page.keyboard.press('Enter');
    await headline(page, 'All clear');
    assert.deepEqual(await page.locator('#picker a').allInnerTexts(), ['All 256\n20 in trouble', 'shard-200', 'shard-10\npaused', 'shard-11\npaused']);
    await page.goBack();
    await becomes(hasFocus, true);
  });

  it("tells of a deleted queue, there and on an outbox's page, for a day", async (t, open) => {
    const name = `${uniqueName()}<b>`;
    const queue = { name, type: 'classic', dead_letter: false, arguments: { 'x-expires': 2 * DEADLINE_MS } };
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {} }, topology: { queues: [queue] } });
    const page = await open(relay.link());
    await headline(page, 'All clear');

    await deleteQueue(name);
    await becomes(() => lines(page), ['eu: topology gap', 'us: topology gap']);
    await page.getByRole('link', { name: 'us' }).click();
    await headline(page, 'Part of the topology was deleted');
    await page.locator('#explanations').getByText(new RegExp(`^Queue "${name}" was deleted between .* Replay them`)).waitFor();

    const [{ until: noticed }] = (await relay.call()).topology_gaps;
    await page.clock.setFixedTime(Date.parse(noticed) + 24 * 3600 * 1000);
    await headline(page, 'All clear');
  });

  it('tells of an old primary that still takes writes, there and on each page', async (t, open) => {
    const relay = await startRelay(t, { inboxes: [{ queue: uniqueName() }], relay: { stall_timeout: '1h' } });
    // A real one takes a replicated pair of servers, so the host is put into the relay's answer.
    const overview = await relay.call();
    for (const own of [...overview.outboxes, ...overview.inboxes]) {
      assert.deepEqual(own.stale_primaries, []);
      Object.assign(own, { stale_primaries: ['old-db:5432'], subscribed: true, database_up: true, stalled: null, status: null, error: null, failure: null });
    }
    const page = await open(relay.link(), { prepare: (fresh) => fresh.route('**/overview', (route) => route.fulfill({ json: overview })) });
    const [{ queue }] = overview.inboxes;

    await becomes(() => lines(page), ['default: stale primary', `${queue} inbox: stale primary`]);
    for (const name of ['default', queue]) {
      await page.getByRole('link', { name }).click();
      await becomes(() => page.title(), `An old primary still takes writes · 1 other in trouble · ${name} · Outbox Relay`);
      await page.locator('#explanations').getByText('The relay does not use old-db:5432.').waitFor();
    }
  });

  it('keeps the title true while the tab is in the background', async (t, open) => {
    const relay = await startRelay(t);
    const page = await open(relay.link(), { prepare: (fresh) => fresh.clock.install() });
    await page.locator('#connections').getByText('This instance').waitFor();
    // A headless tab is always in view.
    await page.locator('html').evaluate(({ ownerDocument }) => {
      Object.defineProperty(ownerDocument, 'hidden', { value: true });
      ownerDocument.dispatchEvent(new Event('visibilitychange'));
    });

    await relay.call('default/pause', {});
    await until('the title to tell', async () => (await page.title()).startsWith('Publishing is paused') || page.clock.runFor(2000));
  });
});
