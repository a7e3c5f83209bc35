import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, openRow, press, region, signIn } from './page.js';
import { startRelay } from './relay.js';
import { queueWithDeadLetters, uniqueName } from './servers.js';
import { becomes } from './wait.js';

const USERS = [
  { name: 'support', token: 'support-token', access: 'read' },
  { name: '<b>ana</b>', token: 'ana-token', access: 'act' },
];
const ACTION = /^(Pause|Resume|Replay|Discard|Retry|Skip|Redrive|Correct|Change)\b/;

/** Each entry's cells, but for its time. */
function auditEntries(page) {
  const read = (rows) => rows.map(({ cells }) => [...cells].slice(1).map((cell) => cell.innerText.replace(/\s+/g, ' ').trim()));
  return page.locator('#audit-body tr').evaluateAll(read);
}

describe('a user', { concurrency: 3 }, () => {
  const it = useBrowser();

  it('who may only read is named, and is offered no action', async (t, open) => {
    const queue = uniqueName();
    const { publish, depth } = await queueWithDeadLetters(t, queue);
    publish('late', { expiration: '0' });
    await becomes(depth, 1);
    const relay = await startRelay(t, { token: 'secret', users: USERS, inboxes: [{ queue }] });
    await relay.fill('dead', 1);
    await relay.sql(`INSERT INTO rabbitmq_receive_record (queue, content, dead_at) VALUES ('${queue}', '', datetime('now'))`, 'inbox');
    const page = await open(relay.url, { failures: /401/ });
    await signIn(page, 'support-token');
    await becomes(() => page.locator('#user').textContent(), 'Signed in as support read only');

    for (const name of ['default', queue]) {
      await page.getByRole('link', { name }).click();
      await headline(page, '1 row is dead');
      await press(region(page, 'Failures'), 'View');
      await openRow(page, 1);
      assert.deepEqual(await page.locator('button').filter({ hasText: ACTION }).allTextContents(), []);
      await press(page, 'Close');
    }
    await press(page, 'Look at the messages');
    await region(page, 'Dead letters').getByText(/^expired/).waitFor();
    assert.equal(await page.getByRole('button', { name: ACTION }).count(), 0);
  });

  it('is on record with what they chose, beside those who used a command', async (t, open) => {
    const relay = await startRelay(t, { token: 'secret', users: USERS });
    await relay.fill('dead', 2);
    const page = await open(`${relay.url}?state=dead#token=ana-token`, { timezoneId: 'Asia/Kolkata' });
    await region(page, 'Audit').getByText('No action is on record.').waitFor();
    assert.equal(await page.locator('#user').textContent(), 'Signed in as <b>ana</b>');

    await relay.command('discard', '1');
    await press(page, 'Discard all matching…');
    await press(dialog(page, 'Discard 1 row?'), 'Discard');

    await becomes(async () => (await auditEntries(page))[0], ['<b>ana</b> by the API', 'Discard', 'State dead', '1', 'done']);
    const [actor, ...rest] = (await auditEntries(page))[1];
    assert.match(actor, / by command$/);
    assert.deepEqual(rest, ['Discard', 'Row ids 1', '1', 'done']);
    assert.match(await page.locator('#audit-body time').first().textContent(), /GMT\+5:30$/);
  });

  it('sees older entries, and an action that was cut short', async (t, open) => {
    const relay = await startRelay(t);
    const entry = (rows, outcome) => `(${Date.now() * 1000}, 'ana', 'api', 'replay', '{}', 50, ${rows}, '${outcome}')`;
    const entries = [entry(20, 'unfinished'), ...Array(10).fill(entry(50, 'done'))];
    await relay.sql(`INSERT INTO rabbitmq_send_record_relay_log (began_at, actor, via, action, choice, matched, row_count, outcome) VALUES ${entries}`);
    const page = await open(relay.link());

    await becomes(async () => (await auditEntries(page)).length, 10);
    await press(page, 'Older');
    await region(page, 'Audit').getByRole('row', { name: /20 of 50 unfinished Still running, or cut short/ }).waitFor();
    await press(page, 'Newer');
    await becomes(async () => (await auditEntries(page)).length, 10);
  });
});
