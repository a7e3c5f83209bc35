import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, lines, listedIds, openRow, press, region, search, tiles } from './page.js';
import { startInbox } from './relay.js';
import { becomes } from './wait.js';

const MARKUP = '<img src=x onerror=alert(1)>';

describe('an inbox', { concurrency: 3 }, () => {
  const it = useBrowser();

  it('shows a dead row that holds its key, as text, and a skip frees the key', async (t, open) => {
    const { url, insert } = await startInbox(t);
    await insert({ ordering_key: "'k'", content: `'${MARKUP}'`, last_error: `'${MARKUP}'`, attempts: 5, dead_at: "datetime('now')" });
    await insert({ ordering_key: "'k'", message_id: "'second'" });
    const page = await open(url);

    await headline(page, '1 row is dead');
    assert.equal(await page.title(), '1 row is dead · Outbox Relay');
    await becomes(() => tiles(page), ['0', '0', '1', '1']);
    await region(page, 'Failures').getByText(MARKUP).waitFor();
    await press(await openRow(page, 2), 'Open row 1');
    await region(dialog(page, 'Row 1'), 'Body').getByText(MARKUP).waitFor();
    assert.equal(await page.locator('main img').count(), 0);

    await press(dialog(page, 'Row 1'), 'Skip…');
    await press(dialog(page, 'Skip row 1?'), 'Skip');
    await page.getByText('Skipped 1 row.').waitFor();
    await becomes(() => tiles(page), ['1', '0', '0', '0']);
    await region(page, 'Rows').getByLabel('State').selectOption('Skipped');
    await becomes(() => listedIds(page), ['1']);
    await search(page, 'second');
    await becomes(() => listedIds(page), ['2']);
  });

  it('has its backlog and cause on the first page, retries, and warns before it repeats an effect', async (t, open) => {
    const { url, queue, insert } = await startInbox(t, { outboxes: { default: {} } });
    await insert({ last_error: "'no such customer'", attempts: 5, dead_at: "datetime('now')", inserted_at: "datetime('now', '-2 hours')" });
    await insert({ processed_at: "datetime('now')" });
    const page = await open(url);

    await becomes(() => lines(page), [`${queue} inbox: dead rows`, 'default: ok']);
    assert.match((await page.locator('#home-body tr:first-child td').allTextContents()).join('|'), /\|1\|2h.*\|1 row is dead\..*no such customer/);
    await page.getByRole('link', { name: queue }).click();
    assert.equal(new URL(page.url()).searchParams.get('inbox'), queue);
    await press(region(page, 'Failures'), 'Retry…');
    await press(dialog(page, 'Retry 1 row?'), 'Retry');
    await becomes(() => tiles(page), ['1', '0', '0', '0']);

    await page.goto(`${page.url()}&row=2`);
    await press(dialog(page, 'Row 2'), 'Retry…');
    await dialog(page, 'Retry row 2?').getByText('its effect will happen again').waitFor();
    await press(dialog(page, 'Retry row 2?'), 'Retry');
    await becomes(() => tiles(page), ['2', '0', '0', '0']);
  });

  it('offers no retry for a placeholder, but does for an id clash', async (t, open) => {
    const { url, insert } = await startInbox(t);
    await insert({ exchange: 'NULL', routing_key: 'NULL', content: 'NULL', last_error: "'dead-lettered: too long'", dead_at: "datetime('now')" });
    await insert({ last_error: "'id clash: another body'", dead_at: "datetime('now')" });
    const page = await open(url);
    const buttons = async (id) => (await openRow(page, id)).locator('#detail-body').getByRole('button').allTextContents();

    assert.deepEqual(await buttons(2), ['Retry', 'Skip…']);
    await press(page, 'Close');
    assert.deepEqual(await buttons(1), ['Skip…']);
    await press(dialog(page, 'Row 1'), 'Skip…');
    await press(dialog(page, 'Skip row 1?'), 'Skip');
    await page.getByText('Skipped 1 row.').waitFor();
    await region(page, 'Rows').getByLabel('State').selectOption('Skipped');
    await becomes(() => listedIds(page), ['1']);
    assert.deepEqual(await buttons(1), []);
  });

  it('tells of messages that the database has lost, also on the first page', async (t, open) => {
    const { url, queue, publish, sql } = await startInbox(t, { outboxes: { default: {} } });
    for (const messageId of ['first', 'second']) publish('body', { messageId });
    const page = await open(url);
    await page.locator('#home-body').getByText(/^2 stored/).waitFor();

    await sql('UPDATE rabbitmq_receive_record_tally SET stored_count = 0');
    await becomes(() => lines(page), [`${queue} inbox: lost messages`, 'default: ok']);
    await page.getByRole('link', { name: queue }).click();
    await headline(page, 'The database has lost 2 messages');
    await page.locator('#explanations').getByText(/acked them between .* and .*Have the senders replay/).waitFor();
  });

  it('shows a stall with its stage and cause, until it ends', async (t, open) => {
    const { url, publish, sql } = await startInbox(t, { relay: { stall_timeout: '1s' } });
    await sql("CREATE TRIGGER frozen BEFORE INSERT ON rabbitmq_receive_record BEGIN SELECT RAISE(ABORT, '<b>frozen</b>'); END");
    publish('stuck', { messageId: 'stuck' });
    const page = await open(url);

    await becomes(() => page.title(), 'Storing is stalled · Outbox Relay');
    await page.locator('#explanations').getByText(/at the store stage.*<b>frozen<\/b>/).waitFor();
    await sql('DROP TRIGGER frozen');
    await headline(page, 'All clear');
    await becomes(() => tiles(page), ['1', '0', '0', '0']);
  });
});
