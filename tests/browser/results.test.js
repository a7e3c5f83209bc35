import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, failureLine, listedIds, notices, openRow, press, region, tiles } from './page.js';
import { startInbox, startRelay } from './relay.js';
import { declareQueue, uniqueName } from './servers.js';
import { becomes, until } from './wait.js';

const DEAD = { dead_at: "datetime('now')" };

const told = (page, pattern) => until(`a result like ${pattern}`, async () => (await notices(page)).some((text) => pattern.test(text)));

describe('what an action says', { concurrency: 4 }, () => {
  const it = useBrowser();

  it("holds for a Failures line: it takes that line's rows and no others", async (t, open) => {
    const { url, insert } = await startInbox(t);
    for (const error of ['NULL', "'timeout'", "'Timeout after the card was charged'"]) await insert({ ...DEAD, last_error: error });
    const page = await open(url);

    await press(failureLine(page, /timeout/), 'View');
    await becomes(() => listedIds(page), ['2']);
    await page.reload();
    await page.locator('#exact-error').getByText('timeout').waitFor();
    await becomes(() => listedIds(page), ['2']);
    await press(page, 'Remove the exact error');
    await becomes(() => listedIds(page), ['1', '2', '3']);

    for (const [line, left] of [['No cause was recorded', ['2', '3']], [/timeout/, ['3']]]) {
      await press(failureLine(page, line), 'Skip…');
      await press(dialog(page, 'Skip 1 row?'), 'Skip');
      await becomes(() => listedIds(page), left);
    }
  });

  it('holds for a discarded row that is brought back: it keeps its schedule', async (t, open) => {
    const relay = await startRelay(t);
    const id = await relay.insert('scheduled', 'later', { queue: uniqueName(), delay: '30d' });
    const { deliver_at: due } = await relay.row(id);
    await relay.call('default/discard', { ids: [id] });
    const page = await open(relay.link(`?row=${id}`));

    await press(dialog(page, `Row ${id}`), 'Replay…');
    await dialog(page, `Replay row ${id}?`).getByText('keeps its schedule').waitFor();
    await press(dialog(page, `Replay row ${id}?`), 'Replay');

    await told(page, /^Outbox default: Replayed 1 row\. .*schedule/);
    assert.equal((await relay.row(id)).deliver_at, due);
  });

  it('holds for a misspelt exchange: one action corrects dead, held and scheduled rows', async (t, open) => {
    const relay = await startRelay(t);
    const exchange = uniqueName();
    const queues = [uniqueName(), uniqueName()];
    const consumers = await Promise.all(queues.map((queue) => declareQueue(t, queue)));
    for (const queue of queues) {
      const destination = { exchange, 'routing-key': queue, 'ordering-key': queue };
      await relay.insert('dead', 'first', destination);
      await relay.insert('held', 'second', destination);
    }
    const scheduled = await relay.insert('scheduled', 'later', { exchange, 'routing-key': queues[0], delay: '1h' });
    const bystander = await relay.insert('dead', 'other', { queue: uniqueName() });
    const page = await open(relay.link());

    await press(failureLine(page, queues[0]), 'Correct destination…');
    const form = dialog(page, 'Correct the destination');
    await press(form, 'Count the rows');
    await form.getByText('Change the exchange or the routing key.').waitFor();
    await form.getByLabel('Send to exchange').fill('""');
    await form.getByLabel('other routing keys').check();
    await press(form, 'Count the rows');
    await press(dialog(page, 'Redirect 5 rows?'), 'Redirect');

    await told(page, /^Outbox default: Redirected 5 rows\./);
    for (const consumer of consumers) assert.deepEqual(await consumer.received(2), ['first', 'second']);
    const { state, exchange: corrected } = await relay.row(scheduled);
    assert.deepEqual([state, corrected], ['scheduled', '']);
    assert.equal((await relay.row(bystander)).state, 'dead');
  });

  it('holds for a destination that is typed into the filter, with a stray space', async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    const consumer = await declareQueue(t, queue);
    await relay.insert('dead', 'spaced', { queue: `${queue} ` });
    const page = await open(relay.link());

    await page.getByLabel('Routing key').fill(`"${queue} "`);
    await press(region(page, 'Rows'), 'Correct destination…');
    await page.getByLabel('With routing key').fill(` ${queue} `);
    await press(page, 'Count the rows');
    await press(dialog(page, 'Redirect 1 row?'), 'Redirect');

    assert.deepEqual(await consumer.received(1), ['spaced']);
  });

  it('holds for a held row that is retried, and for a skip under retention', async (t, open) => {
    const { url, queue, insert } = await startInbox(t, { retention: { processed: '1h' } });
    await insert({ ...DEAD, ordering_key: "'k'" });
    await insert({ ordering_key: "'k'" });
    const page = await open(url);

    await press(await openRow(page, 2), 'Retry');
    await told(page, /Retried 1 row\. .*held/);
    assert.ok((await notices(page))[0].startsWith(`Inbox ${queue}: `));
    await becomes(() => tiles(page), ['0', '0', '1', '1']);

    await press(await openRow(page, 1), 'Skip…');
    const asked = await dialog(page, 'Skip row 1?').textContent();
    assert.ok(asked.includes(`Inbox ${queue}`));
    assert.match(asked, /Retention deletes them 1h after the skip/);
    assert.doesNotMatch(asked, /Nothing is deleted|brings them back/);
  });

  it('names a row that rejects a bulk action, until that is dismissed', async (t, open) => {
    const relay = await startRelay(t, { retention: { delivered: '7d' } });
    await relay.fill('dead', 3);
    await relay.sql("CREATE TRIGGER frozen BEFORE UPDATE ON rabbitmq_send_record WHEN old.id = 2 BEGIN SELECT RAISE(ABORT, 'frozen'); END");
    const page = await open(relay.link('?state=dead'), { prepare: (fresh) => fresh.clock.install() });

    await press(page, 'Discard all matching…');
    await dialog(page, 'Discard 3 rows?').getByText('Retention deletes them 7d after their insert').waitFor();
    await press(dialog(page, 'Discard 3 rows?'), 'Discard');
    await told(page, /Discarded 2 rows\. .*row 2 .*frozen/);
    await becomes(() => listedIds(page), ['2']);

    await page.clock.fastForward('01:00');
    await press(page.locator('#toast .warning'), 'Dismiss');
    await becomes(() => notices(page), []);
  });
});
