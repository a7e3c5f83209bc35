import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, listedIds, openRow, press, region, search } from './page.js';
import { startRelay } from './relay.js';
import { declareQueue, uniqueName } from './servers.js';
import { becomes, until } from './wait.js';

describe('the page of an outbox', { concurrency: 4 }, () => {
  const it = useBrowser();

  it('shows a stuck backlog and its cause, and a click on replay delivers it in order', async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    const dead = await relay.insert('dead', 'first', { queue, 'ordering-key': 'order-7' });
    const held = await relay.insert('held', 'second', { queue, 'ordering-key': 'order-7' });
    await relay.insert('scheduled', 'later', { queue, delay: '1h' });
    const page = await open(relay.link());

    await headline(page, '1 row is dead');
    assert.deepEqual(await page.locator('.tile .light').allTextContents(), ['Unsent', 'Returned', 'Held', 'Scheduled', 'Dead']);
    await becomes(() => page.locator('.tile strong').allTextContents(), ['0', '0', '1', '1', '1']);
    assert.deepEqual(await page.locator('#connections dd').allTextContents(), ['Connected', 'Connected', 'This instance']);
    assert.equal(await page.getByRole('figure').filter({ hasText: 'Backlog' }).locator('.reading').textContent(), '3 rows');
    assert.match(await region(page, 'Failures').getByRole('row').filter({ hasText: queue }).textContent(), /dead.*NO_ROUTE/);

    const heldDetail = await openRow(page, held);
    assert.match(await heldDetail.textContent(), new RegExp(`held behind dead row ${dead} of key order-7`));
    const consumer = await declareQueue(t, queue);
    await press(heldDetail, `Open row ${dead}`);
    await press(dialog(page, `Row ${dead}`), 'Replay');

    assert.deepEqual(await consumer.received(2), ['first', 'second']);
    await headline(page, 'All clear');
  });

  it('names a row that cannot be taken from a source', async (t, open) => {
    const settings = { table: 'events', done: 'delete', columns: { content: 'body', queue: "json_extract(body, '$.queue')" } };
    const relay = await startRelay(t, { prepare: 'CREATE TABLE events (id text PRIMARY KEY, body text)', sources: [settings] });
    await relay.sql("INSERT INTO events VALUES ('<b>7</b>', 'no JSON')");
    const page = await open(relay.link());

    await headline(page, 'The relay cannot take 1 row from a source');
    assert.match(await page.locator('#explanations').textContent(), /Source events, key <b>7<\/b>: .*malformed JSON/);
    await relay.sql('DELETE FROM events');
    await headline(page, 'All clear');
  });

  it('shows markup in a row as text', async (t, open) => {
    const markup = '<script>alert(1)</script><img src=x onerror=alert(2)>';
    const relay = await startRelay(t);
    const headers = JSON.stringify({ note: markup });
    // The broker's error repeats the name of a missing exchange.
    const id = await relay.insert('dead', markup, { exchange: markup, 'routing-key': markup, 'ordering-key': markup, headers });
    const page = await open(relay.link());

    for (const list of ['Failures', 'Rows']) {
      assert.equal(await region(page, list).locator('.destination').textContent(), `${markup} → ${markup}`);
      assert.ok((await region(page, list).locator('.cause').textContent()).includes(markup), list);
    }
    const detail = await openRow(page, id);
    assert.deepEqual(await detail.locator('pre').allTextContents(), [markup, headers]);
    await detail.getByText('Show as sent').click();
    assert.equal(await region(detail, 'Body as sent').locator('pre').textContent(), markup);
    await page.keyboard.press('Escape');
    await detail.waitFor({ state: 'hidden' });
    await search(page, markup);
    await page.locator('#search-reach').getByText('Searched').waitFor();
    await press(region(page, 'Failures'), 'Discard…');
    await dialog(page, 'Discard 1 row?').getByText(markup).first().waitFor();

    assert.equal(await page.locator('body script, img[onerror]').count(), 0);
  });

  it('fits a phone, even with long names', async (t, open) => {
    const relay = await startRelay(t);
    const long = 'x'.repeat(200);
    const id = await relay.insert('dead', long, { exchange: long, 'routing-key': long, 'ordering-key': long });
    const page = await open(relay.link(), { viewport: { width: 360, height: 740 }, colorScheme: 'dark' });
    const overflow = (locator) => locator.evaluate((node) => node.scrollWidth - node.clientWidth);

    await press(region(page, 'Failures'), 'Replay…');
    assert.equal(await overflow(dialog(page, 'Replay 1 row?')), 0);
    await press(page, 'Cancel');
    assert.equal(await overflow(await openRow(page, id)), 0);
    assert.equal(await overflow(page.locator('html')), 0);
  });

  it('can be used by keyboard alone', async (t, open) => {
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {} } });
    await relay.fill('dead', 3, 'us');
    const page = await open(relay.link());
    const hasFocus = (locator) => locator.evaluate((node) => node.matches(':focus'));
    const tabTo = (locator) => until(`the focus on ${locator}`, async () => (await hasFocus(locator)) || page.keyboard.press('Tab'));
    const row = page.getByRole('button', { name: 'Open row 2' });

    await headline(page, '1 of 2 in trouble');
    await tabTo(page.getByRole('link', { name: 'us' }));
    await page.keyboard.press('Enter');
    await tabTo(page.getByRole('searchbox'));
    await page.keyboard.type('2\n');
    await becomes(() => listedIds(page), ['2']);
    await tabTo(row);
    await page.keyboard.press('Enter');
    await region(dialog(page, 'Row 2'), 'Body').waitFor();
    await page.keyboard.press('Escape');
    await becomes(() => hasFocus(row), true);

    await page.keyboard.press('Enter');
    await tabTo(dialog(page, 'Row 2').getByRole('button', { name: 'Discard…' }));
    await page.keyboard.press('Enter');
    await tabTo(dialog(page, 'Discard row 2?').getByRole('button', { name: 'Discard' }));
    await page.keyboard.press('Enter');
    await region(page, 'Rows').getByRole('cell', { name: 'discarded', exact: true }).waitFor();
    await becomes(() => hasFocus(row), true);
  });
});
