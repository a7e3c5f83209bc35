import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, listedIds, openRow, press, region, search } from './page.js';
import { startRelay } from './relay.js';
import { declareQueue, uniqueName } from './servers.js';
import { becomes, until } from './wait.js';

describe('a search', { concurrency: 4 }, () => {
  const it = useBrowser();

  it("shows a key's whole history, and finds a row by its message id or its own", async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    const consumer = await declareQueue(t, queue);
    await relay.insert('delivered', 'placed', { queue, 'ordering-key': 'order-42' });
    await relay.insert('delivered', 'other', { queue, 'message-id': 'given-id' });
    await relay.insert('dead', 'paid', { queue: uniqueName(), 'ordering-key': 'order-42' });
    await consumer.received(2);
    const page = await open(relay.link());
    const rows = region(page, 'Rows');

    await rows.getByLabel('Ordering key', { exact: true }).fill('order-42');
    await page.keyboard.press('Enter');
    await becomes(() => listedIds(page), ['3', '1']);
    assert.equal(await rows.getByLabel('State').inputValue(), 'any');
    assert.ok(await rows.getByRole('button', { name: 'Replay all matching…' }).isDisabled());
    await rows.getByLabel('State').selectOption('dead');
    await becomes(() => listedIds(page), ['3']);

    const derivedId = consumer.messages[0].properties.messageId;
    for (const [text, ids] of [[derivedId, ['1']], [' given-id ', ['2']], ['order-42', ['3', '1']], ['2', ['2']]]) {
      await search(page, text);
      await becomes(() => listedIds(page), ids);
    }
    await search(page, 'never-sent');
    await rows.getByText('No row matches.', { exact: true }).waitFor();
    await rows.getByText('Searched 3 rows, to the end of the table.').waitFor();
  });

  it("says when a row was delivered or died, in the reader's zone, and shows it as sent", async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    await declareQueue(t, queue);
    const sent = await relay.insert('delivered', 'a', { queue, headers: '{"big":9007199254740993}' });
    const dead = await relay.insert('dead', 'b', { queue: uniqueName() });
    const page = await open(relay.link('?state=any'), { timezoneId: 'Asia/Kolkata' });
    const instants = [(await relay.row(dead)).dead_at, (await relay.row(sent)).delivered_at];

    await becomes(() => listedIds(page), [String(dead), String(sent)]);
    for (const [index, instant] of instants.entries()) {
      const shown = page.locator('#rows-body time').nth(index);
      const clock = new Date(Date.parse(instant) + 5.5 * 3600_000).toISOString().slice(11, 19);
      assert.ok((await shown.textContent()).endsWith(`${clock} GMT+5:30`), await shown.textContent());
      assert.equal(await shown.getAttribute('title'), instant);
    }
    // The application's own later update moves that time.
    await region(page, 'Rows').getByText('Delivered; last updated').waitFor();
    const detail = await openRow(page, sent);
    assert.ok((await detail.locator('dt:text-is("Last updated") + dd').textContent()).includes(instants[1]));
    await detail.getByText('Show as sent').click();
    assert.match(await region(detail, 'Headers as sent').textContent(), /"big": 9007199254740993,.*"x-outbox-id": 1/s);
  });

  it('says that a row which is not found may have been delivered and removed', async (t, open) => {
    const relay = await startRelay(t, { relay: { on_confirm: 'delete' } });
    const queue = uniqueName();
    await declareQueue(t, queue);
    const id = await relay.insert(null, 'gone', { queue, 'message-id': 'm-1' });
    await until('the row to be removed', async () => (await relay.row(id)).error);
    const page = await open(relay.link(`?search=m-1&row=${id}`), { failures: /404/ });

    await dialog(page, `Row ${id}`).getByText(/delivered and removed/).waitFor();
    await press(page, 'Close');
    await region(page, 'Rows').getByText(/may have been delivered and removed/).waitFor();
  });

  it('says how far back it went, goes on when asked, and is not repeated unasked', async (t, open) => {
    const relay = await startRelay(t);
    await relay.insert('dead', 'old', { queue: uniqueName(), 'message-id': 'old' });
    await relay.fill('delivered', 11_000);
    // No table that a test can afford makes the relay give up, so the first answer is made up.
    const searched = { rows: 1_500_000, back_to: '2026-03-01T12:00:00Z', complete: false, indexed: false };
    const cutShort = { rows: [], has_more: true, next_after: '11000', searched, may_be_removed: false };
    const searches = [];
    const prepare = async (page) => {
      await page.clock.install();
      page.on('request', (request) => request.url().includes('/rows?') && searches.push(new URL(request.url()).searchParams.get('after')));
      await page.route('**/rows?*', (route) => route.fulfill({ json: cutShort }), { times: 1 });
    };
    const page = await open(relay.link('?search=old'), { timezoneId: 'UTC', prepare });

    await page.getByText('Searched 1,500,000 rows, back to Mar 1, 2026, 12:00:00 UTC.').waitFor();
    await page.getByText('No match so far.').waitFor();
    let rounds = 0;
    page.on('request', (request) => request.url().endsWith('/failures') && rounds++);
    await until('two rounds of refreshing', async () => rounds >= 2 || page.clock.runFor(1000));
    assert.deepEqual(searches, [null]);

    await press(page, 'Search further');
    await press(await openRow(page, 1), 'Discard…');
    await press(dialog(page, 'Discard row 1?'), 'Discard');
    await region(page, 'Rows').getByRole('cell', { name: 'discarded', exact: true }).waitFor();
    assert.deepEqual(searches, [null, '11000', '11000']);
  });
});
