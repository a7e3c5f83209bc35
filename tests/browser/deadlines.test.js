import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, notices, openRow, press, region } from './page.js';
import { startInbox, startRelay } from './relay.js';
import { queueWithDeadLetters, startReceiver, uniqueName } from './servers.js';
import { becomes, until } from './wait.js';

const PAST = "'2020-03-01 09:00:00'";
const FUTURE = "'2090-03-01 09:00:00'";
const NOW = "datetime('now')";
const IN_INDIA = { timezoneId: 'Asia/Kolkata' };

const actionsOffered = (detail) => detail.locator('.row-actions button').allTextContents();
const deadline = (detail) => detail.locator('dt:text-is("Deadline") + dd');

describe('with deadlines, the page', { concurrency: 3 }, () => {
  const it = useBrowser();

  it("offers a replay only before the deadline, whatever the reader's clock says", async (t, open) => {
    const relay = await startRelay(t);
    await relay.put([
      { routing_key: "'late'", content: "'code'", expires_at: PAST, ack: 0, discarded_at: 'NULL' },
      { routing_key: "'timely'", content: "'code'", expires_at: FUTURE, ack: 1, discarded_at: 'NULL' },
      { routing_key: "'delivered'", content: "'code'", expires_at: PAST, ack: 1, discarded_at: 'NULL' },
      { routing_key: "'discarded'", content: "'code'", expires_at: PAST, ack: 0, discarded_at: PAST },
    ]);
    await relay.reaches(1, 'discarded');
    const prepare = (fresh) => fresh.clock.setSystemTime('2095-01-01');
    const page = await open(relay.link('?state=any'), { ...IN_INDIA, prepare });
    await region(page, 'Rows').getByRole('row', { name: /late.*since its deadline had passed/ }).waitFor();

    const late = await openRow(page, 1);
    await late.locator('.reason').getByText('expired: its deadline passed before').waitFor();
    assert.match(await deadline(late).innerText(), /Mar 1, 2020, 14:30:00 GMT\+5:30.*first give it a later expires_at/s);
    assert.deepEqual(await actionsOffered(late), []);
    await press(late, 'Close');

    const timely = await openRow(page, 2);
    assert.match(await deadline(timely).innerText(), /^Mar 1, 2090, 14:30:00 GMT\+5:30\s+2090-03-01T09:00:00\S*Z$/);
    assert.deepEqual(await actionsOffered(timely), ['Replay…', 'Send to one queue…']);
    await press(timely, 'Close');

    const delivered = await openRow(page, 3);
    assert.deepEqual(await actionsOffered(delivered), []);
    await press(delivered, 'Close');

    const discarded = await openRow(page, 4);
    await discarded.locator('.reason').getByText('expired at Mar 1, 2020, 14:30:00 GMT+5:30').waitFor();
    await relay.sql(`UPDATE rabbitmq_send_record SET expires_at = ${FUTURE} WHERE id = 4`);
    await becomes(() => actionsOffered(discarded), ['Replay…']);
  });

  it('promises no replay when it discards an expired row, and says that a replay of many left it', async (t, open) => {
    const relay = await startRelay(t);
    // Or the relay would discard the row by itself.
    await relay.command('pause');
    await until('the pause', async () => (await relay.call('default')).paused);
    await relay.put([{ routing_key: "'late'", content: "'code'", expires_at: PAST, dead_at: NOW }]);
    const page = await open(relay.link('?state=dead'));

    const detail = await openRow(page, 1);
    assert.deepEqual(await actionsOffered(detail), ['Discard…']);
    await press(detail, 'Discard…');
    const question = dialog(page, 'Discard row 1?');
    await question.getByText('Nothing is deleted.').waitFor();
    await press(question, 'Cancel');
    await press(detail, 'Close');

    await press(page, 'Replay all matching…');
    await press(dialog(page, 'Replay 1 row?'), 'Replay');
    await page.locator('#toast').getByText('Left 1 expired row; to revive one, first give it a later expires_at.').waitFor();
  });

  it("offers a retry of an inbox's row only before the deadline", async (t, open) => {
    const { relay, insert } = await startInbox(t);
    await insert({ expires_at: PAST });
    await insert({ expires_at: FUTURE, processed_at: NOW, skipped_at: NOW });
    const page = await open(relay.link('?state=skipped'), IN_INDIA);

    const late = await openRow(page, 1);
    await late.locator('.reason').getByText('expired: its deadline passed before it was processed').waitFor();
    assert.match(await deadline(late).innerText(), /^Mar 1, 2020, 14:30:00/);
    assert.deepEqual(await actionsOffered(late), []);
    await press(late, 'Close');

    assert.deepEqual(await actionsOffered(await openRow(page, 2)), ['Retry…']);
  });

  it('says how many expired dead letters a redrive dropped', async (t, open) => {
    const queue = uniqueName();
    const { publish, depth } = await queueWithDeadLetters(t, queue);
    // With no consumer yet, the broker itself dead-letters these.
    publish('late', { expiration: '0', headers: { 'x-outbox-expires-at': Date.parse('2020-03-01') } });
    publish('timely', { expiration: '0' });
    await becomes(depth, 2);
    const relay = await startRelay(t, { outboxes: {}, inboxes: [{ queue }] });
    const page = await open(relay.link());

    await press(region(page, 'Dead letters'), 'Redrive…');
    const question = dialog(page, 'Redrive 2 messages?');
    await question.getByText('One whose deadline has passed is dropped for good.').waitFor();
    await press(question, 'Redrive');

    const result = async () => (await notices(page)).join(' ').replace(/\s+/g, ' ');
    await becomes(result, `Inbox ${queue}: Moved 1 dead letter back to the queue. Dropped 1 whose deadline had passed.`);
  });

  it('says that a receipt was given up on at the deadline', async (t, open) => {
    const queue = uniqueName();
    const relay = await startRelay(t, { routes: [{ exchange: '', receivers: [queue] }], relay: { receipt_timeout: '1s' } });
    const receiver = await startReceiver(queue);
    t.after(receiver.cleanUp);
    // The deadline passes with the delivery, so before any repair.
    await relay.sql(`CREATE TRIGGER expire AFTER UPDATE OF ack ON rabbitmq_send_record WHEN new.ack = 1
      BEGIN UPDATE rabbitmq_send_record SET expires_at = ${PAST} WHERE id = new.id; END`);
    const id = await relay.insert('delivered', 'unanswered', { queue });
    await becomes(async () => (await relay.row(id)).receipts[0].state, 'given_up');
    const page = await open(relay.link('?state=delivered'));

    const receipts = region(await openRow(page, id), 'Receipts');
    assert.match(await receipts.innerText(), /given up.*Last error:\s*expired: /s);
  });
});
