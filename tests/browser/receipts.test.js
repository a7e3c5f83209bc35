import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, lines, listedIds, openRow, press, region } from './page.js';
import { startRelay } from './relay.js';
import { startReceiver, uniqueName } from './servers.js';
import { becomes, until } from './wait.js';

const USERS = [{ name: 'support', token: 'support-token', access: 'read' }];
const ACTION = /^(Send|Give up|Stop|Replay)\b/;

const actionsOffered = (page) => page.locator('button').filter({ hasText: ACTION }).allTextContents();
const asReader = (relay, query = '') => `${relay.url}${query}#token=support-token`;

/** A relay whose every row owes a receipt from one queue, which has markup in its name. */
async function startWithReceiver(t, settings) {
  const queue = `${uniqueName()} <b>&`;
  const routes = [{ exchange: '', receivers: [queue] }];
  const relay = await startRelay(t, { token: 'secret', users: USERS, routes, ...settings });
  const receiver = await startReceiver(queue);
  t.after(receiver.cleanUp);
  const link = (query = '') => `${relay.url}${query}#token=secret`;
  const receiptOf = async (id) => (await relay.row(id)).receipts[0];
  return { relay, queue, receiver, link, receiptOf };
}

describe('beyond the broker, the page', { concurrency: 3 }, () => {
  const it = useBrowser();

  it('reports unrepaired rows, sends them again, and gives up on them', async (t, open) => {
    const { relay, queue, receiver, link, receiptOf } = await startWithReceiver(t, { relay: { receipt_timeout: '1s' } });
    const id = await relay.insert('delivered', 'unanswered', { queue });
    const page = await open(link());
    const reader = await open(asReader(relay));

    await headline(reader, '1 message could not be repaired');
    await press(reader, `View 1 unrepaired row of ${queue}`);
    await region(await openRow(reader, id), 'Receipts').getByText('Sent again 1 time.').waitFor();
    assert.equal(new URL(reader.url()).searchParams.get('unrepaired'), queue);
    assert.deepEqual(await actionsOffered(reader), []);

    const copies = receiver.bodies().length;
    await press(region(page, 'Receivers'), 'Send again…');
    await press(dialog(page, 'Send 1 row again?'), 'Send');
    await region(page, 'Replays').getByRole('row').filter({ hasText: queue }).getByText('1 of 1 sent').waitFor();
    await until('another copy', () => receiver.bodies().length > copies);

    await becomes(async () => (await receiptOf(id)).state, 'unrepaired');
    await press(region(page, 'Receivers'), 'Give up…');
    await press(dialog(page, 'Give up on receipts for 1 row?'), 'Give up');
    await headline(page, 'All clear');
    assert.equal((await receiptOf(id)).state, 'given_up');
  });

  it('says which queue got a row and when, and acts on one that is awaited', async (t, open) => {
    const { relay, queue, receiver, link, receiptOf } = await startWithReceiver(t);
    const received = await relay.insert('delivered', 'answered', { queue });
    const awaited = await relay.insert('delivered', 'unanswered', { queue });
    await receiver.sendReceipt('answered');
    const receivedAt = await until('the receipt', async () => (await receiptOf(received)).received_at);
    const page = await open(link('?state=delivered'), { timezoneId: 'Asia/Kolkata' });

    const detail = await openRow(page, received);
    const receipt = region(detail, 'Receipts').getByRole('listitem').filter({ hasText: `${queue} received` });
    assert.equal(await receipt.locator('time').getAttribute('datetime'), receivedAt);
    assert.match(await receipt.locator('time').textContent(), /GMT\+5:30$/);
    assert.deepEqual(await actionsOffered(detail), ['Replay…', 'Send to one queue…']);
    await press(detail, 'Close');

    await press(page, `View 1 awaited row of ${queue}`);
    await becomes(() => listedIds(page), [String(awaited)]);
    await region(page, 'Rows').getByRole('cell', { name: `${queue} awaited` }).waitFor();
    await headline(page, 'All clear');

    await press(await openRow(page, awaited), 'Send to one queue…');
    await press(dialog(page, `Send row ${awaited} to one queue?`), 'Send');
    await becomes(receiver.bodies, ['answered', 'unanswered', 'unanswered']);

    await press(region(page, 'Rows'), 'Give up on receipts…');
    await press(dialog(page, 'Give up on receipts for 1 row?'), 'Cancel');
    await press(await openRow(page, awaited), 'Give up on receipts…');
    await press(dialog(page, `Give up on receipts for row ${awaited}?`), 'Give up');
    await page.getByText('Outbox default: Gave up on receipts for 1 row.').waitFor();
    assert.equal((await receiptOf(awaited)).state, 'given_up');
  });

  it("sends what was delivered in a span of the reader's time to one queue", async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    const receiver = await startReceiver(queue);
    t.after(receiver.cleanUp);
    const delivered = (body, at) => ({ routing_key: "'elsewhere'", content: `'${body}'`, ack: 1, update_time: at });
    await relay.put([
      delivered('early', "'2020-03-01 08:59:00'"),
      delivered('first', "'2020-03-01 09:01:00'"),
      delivered('second', "datetime('now', '-1 hour')"),
      delivered('late', "datetime('now')"),
    ]);
    const page = await open(relay.link(), { timezoneId: 'Asia/Kolkata' });
    const after = page.getByLabel('Delivered after');

    await after.fill('2020-02-30 14:30');
    await after.press('Enter');
    await page.getByText('“2020-02-30 14:30” is not a time.').waitFor();
    await after.fill(' 2020-03-01 14:30 ');
    await page.getByLabel('Delivered before').fill('30m');
    await page.keyboard.press('Enter');
    await becomes(() => listedIds(page), ['3', '2']);
    assert.equal(new URL(page.url()).searchParams.get('delivered_after'), '2020-03-01T09:00:00Z');
    await page.reload();
    assert.equal(await after.inputValue(), '2020-03-01 14:30');

    await press(page, 'Replay all matching…');
    const question = dialog(page, 'Replay 2 rows?');
    await question.getByLabel('Only to queue').fill(` ${queue} `);
    await question.getByLabel('With routing key').fill('other');
    await press(question, 'Replay');
    await question.getByRole('alert').getByText('cannot also change the destination').waitFor();
    await question.getByLabel('With routing key').clear();
    await press(question, 'Replay');
    await becomes(receiver.bodies, ['first', 'second']);
  });

  it("shows a slow replay's progress, and stops it", async (t, open) => {
    const relay = await startRelay(t, { token: 'secret', users: USERS });
    await relay.fill('dead', 500);
    const page = await open(`${relay.url}?state=dead#token=secret`);

    await press(page, 'Replay all matching…');
    const question = dialog(page, 'Replay 500 rows?');
    await question.getByLabel('Rows a second').fill('2');
    assert.equal(await question.getByLabel('Only to queue').count(), 0);
    await press(question, 'Replay');
    await page.getByText(/^Outbox default: Queued 500 rows\. .* replay 1/).waitFor();

    const reader = await open(asReader(relay));
    await region(reader, 'Replays').getByRole('row', { name: /running .* 2 rows a second .*\b[1-9]\d* of 500 sent/ }).waitFor();
    assert.deepEqual(await actionsOffered(reader), []);

    await press(page, 'Stop replay 1');
    await press(dialog(page, 'Stop replay 1?'), 'Stop');
    await region(page, 'Replays').getByRole('cell', { name: 'stopped' }).waitFor();
    assert.deepEqual(await actionsOffered(region(page, 'Replays')), []);
  });

  it('is all clear over young awaited rows, and over nothing worse', async (t, open) => {
    const relay = await startRelay(t);
    // These states are too brief or too hard to bring about, so the relay's own answers are altered.
    const owing = (figures) => ({
      receipt_timeout_seconds: 60,
      receivers: [{ queue: 'billing', awaiting: 5, lost: 0, unrepaired: 0, oldest_awaited_seconds: 59, ...figures }],
    });
    const statuses = {
      young: owing({}),
      old: owing({ oldest_awaited_seconds: 61 }),
      lost: owing({ lost: 1 }),
      ended: owing({ unrepaired: 1 }),
      failing: { receipt_error: 'no rights' },
    };
    const overview = await relay.call();
    const real = await relay.call('default');
    const [own] = overview.outboxes;
    const outboxes = Object.entries(statuses).map(([name, status]) => ({ ...own, name, error: null, status: { ...real, ...status } }));
    const prepare = (page) => page.route('**/overview', (route) => route.fulfill({ json: { ...overview, outboxes } }));
    const page = await open(relay.link(), { prepare });

    await becomes(() => lines(page), ['failing: receipts failing', 'ended: unrepaired', 'lost: repairing', 'old: overdue', 'young: ok']);
    await page.getByText('Queue "billing" has owed one for 1m 1s.').waitFor();
  });

  it('says why a replay does not get on, and never hides one that runs', async (t, open) => {
    const relay = await startRelay(t);
    const began_at = new Date().toISOString();
    const done = { state: 'done', began_at, actor: 'ana', to_queue: 'billing', rate: null, rows: 9, sent: 9, skipped: 0 };
    const stuck = { ...done, id: 1, state: 'running', sent: 4, error: 'queue <b>billing</b> is missing' };
    const replays = [...[5, 4, 3, 2].map((id) => ({ ...done, id })), stuck];
    const prepare = (page) => page.route('**/replays', (route) => route.fulfill({ json: { replays } }));
    const page = await open(relay.link(), { prepare });
    const shown = () => page.locator('#replays-body td:first-child').allTextContents();

    await region(page, 'Replays').getByRole('row', { name: /stuck .* 4 of 9 sent Queue <b>billing<\/b> is missing/ }).waitFor();
    assert.deepEqual(await shown(), ['Replay 5', 'Replay 4', 'Replay 3', 'Replay 1']);
    await press(page, 'Show older');
    await becomes(async () => (await shown()).length, 5);
  });
});
