import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, lines, notices, press, region, tiles } from './page.js';
import { startProxy } from './proxy.js';
import { startInbox, startRelay } from './relay.js';
import { brokerUrl, queueWithDeadLetters, sharedQueue, uniqueName } from './servers.js';
import { becomes, until } from './wait.js';

const explanations = (page) => page.locator('#explanations');
const ago = (span) => `strftime('%Y-%m-%d %H:%M:%fZ', 'now', '-${span}')`;

describe('a cause', { concurrency: 4 }, () => {
  const it = useBrowser();

  it('of dead letters is shown with their number, looked at only when asked, and they are redriven', async (t, open) => {
    const queue = uniqueName();
    const { publish, depth } = await queueWithDeadLetters(t, queue);
    // With no consumer yet, the broker itself dead-letters this one.
    publish('late', { messageId: 'late', expiration: '0' });
    await becomes(depth, 1);
    const relay = await startRelay(t, { inboxes: [{ queue }] });
    await until('the inbox to be subscribed', async () => (await relay.call()).inboxes[0].subscribed);
    const refusal = "WHEN new.content = 'bad' BEGIN SELECT RAISE(ABORT, '<b>no such customer</b>'); END";
    await relay.sql(`CREATE TRIGGER picky BEFORE INSERT ON rabbitmq_receive_record ${refusal}`, 'inbox');
    for (const body of ['good', 'bad', 'bad']) publish(body, { messageId: uniqueName() });
    let looks = 0;
    const prepare = (fresh) => fresh.on('request', (request) => request.url().includes('/dead_letters') && looks++);
    const page = await open(relay.link(), { prepare });

    await page.locator('#home-body').getByText(/3 messages are in the dead-letter queue\. 2 of them: .*no such customer/).waitFor();
    assert.deepEqual(await lines(page), [`${queue} inbox: dead letters`, 'default: ok']);
    await page.getByRole('link', { name: queue }).click();
    await headline(page, '3 messages are in the dead-letter queue');
    const card = region(page, 'Dead letters');
    await card.getByRole('row', { name: /^2 .*<b>no such customer<\/b>/ }).waitFor();
    await card.getByRole('row', { name: /^1 Other causes/ }).waitFor();
    assert.equal(looks, 0);

    await press(card, 'Look at the messages');
    await card.getByRole('row', { name: /^late .*expired/ }).waitFor();
    await relay.sql('DROP TRIGGER picky', 'inbox');
    await becomes(depth, 3);
    await press(card, 'Redrive…');
    await dialog(page, 'Redrive 3 messages?').getByText(`Inbox ${queue}`).waitFor();
    await press(dialog(page, 'Redrive 3 messages?'), 'Redrive');
    await becomes(() => notices(page), [`Inbox ${queue}: Moved 3 dead letters back to the queue.`]);
    await becomes(() => tiles(page), ['4', '0', '0', '0']);
    await headline(page, 'All clear');
    await region(page, 'Audit').getByRole('row', { name: /Redrive.* 3 done/ }).waitFor();
    assert.equal(looks, 1);
  });

  it('is the database, where the relay can read it but not write', async (t, open) => {
    const relay = await startRelay(t, { relay: { lease: '3s' } });
    await relay.sql("CREATE TRIGGER frozen BEFORE UPDATE ON rabbitmq_send_record_lease BEGIN SELECT RAISE(ABORT, 'no updates today'); END");
    const page = await open(relay.link());

    await headline(page, 'The database cannot be used');
    await relay.insert('unsent', 'body', { queue: uniqueName() });
    await explanations(page).getByText(/no updates today/).waitFor();
    await region(page, 'Rows').getByText(/no updates today/).waitFor();
    assert.doesNotMatch(await page.getByRole('main').textContent(), /no relay is running/);
  });

  it('is the login, where the broker refuses the password', async (t, open) => {
    const queue = uniqueName();
    await sharedQueue(t, queue);
    const proxy = await startProxy(t, brokerUrl);
    const relay = await startRelay(t, { broker: { url: proxy.url }, inboxes: [{ queue }], relay: { lease: '3s' } });
    const page = await open(relay.link());
    await headline(page, 'All clear');

    // A relay that is refused at its start exits, and the shared broker's password must stay. So the proxy spoils it.
    const password = decodeURIComponent(new URL(brokerUrl).password);
    proxy.replace(`\0${password}`, `\0${'x'.repeat(password.length)}`);
    proxy.cut();
    proxy.restore();
    await becomes(() => lines(page), ['default: refused', `${queue} inbox: refused`]);
    for (const name of ['default', queue]) {
      await page.getByRole('link', { name }).click();
      await becomes(async () => (await page.title()).split(' · ').at(-2), name);
      await headline(page, 'The broker refuses the login');
      await page.locator('#connections').getByText('Login refused').waitFor();
      assert.doesNotMatch(await explanations(page).textContent(), /cannot reach|once it is back/);
    }
  });

  it('stands beside its own problem on the first page, where a dead row hides no pause', async (t, open) => {
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {} } });
    await relay.call('us/pause', {});
    const failing = (error, deadAt) => ({ routing_key: "'k'", content: "''", attempts: 1, last_error: `'${error}'`, dead_at: deadAt });
    await relay.put([failing('poison', "datetime('now')"), failing('busy', 'NULL'), failing('busy', 'NULL')], 'us');
    await relay.sql('UPDATE rabbitmq_send_record SET ack = 1, return_message = 0 WHERE dead_at IS NULL', 'us');
    const page = await open(relay.link());

    const problems = () => page.locator('#home-body tr:first-child .cause p').allTextContents();
    await becomes(problems, ['1 row is dead. poison', 'Publishing is paused.', '2 rows await another try. busy']);
    assert.deepEqual(await lines(page), ['us: dead rows paused', 'eu: ok']);
    await explanations(page).getByText('Dead rows: 1 · Paused: 1').waitFor();
    await page.getByRole('link', { name: 'us' }).click();
    await page.locator('#picker').getByRole('link', { name: 'us dead rows paused' }).waitFor();
    assert.equal(await page.title(), '1 row is dead · Publishing is paused · us · Outbox Relay');
  });

  it('is the workers for a retry that is long overdue, but not while they drain a backlog', async (t, open) => {
    const { url, insert, sql } = await startInbox(t);
    await insert({ inserted_at: ago('3 hours'), attempts: 1, last_error: "'busy'", next_attempt_at: ago('2 hours') });
    const page = await open(url);
    await explanations(page).getByText(/A row has waited 2h.* The workers have stopped/).waitFor();

    await insert({ inserted_at: ago('3 hours') });
    await insert({ inserted_at: ago('3 hours') });
    await sql(`UPDATE rabbitmq_receive_record SET processed_at = ${ago('0 seconds')} WHERE id < 3`);
    await headline(page, /^A row has waited 3h/);
    await becomes(() => explanations(page).textContent(), 'The workers may be busy with a backlog.');
  });

  it('of stale figures has one time, whatever link is followed', async (t, open) => {
    const relay = await startRelay(t, { token: 'secret', outboxes: { eu: {}, us: {} } });
    const front = await startProxy(t, relay.url);
    const page = await open(`${front.url}#token=secret`, { failures: /net::/, prepare: (fresh) => fresh.clock.install() });
    const freshness = page.locator('#freshness');
    await headline(page, 'All clear');

    front.cut();
    await headline(page, 'The relay cannot be reached');
    const since = await freshness.textContent();
    assert.match(since, /^Stale since \d\d:\d\d:\d\d$/);
    for (const name of ['eu', 'us', 'All 2']) {
      await page.clock.fastForward('01:00');
      await page.getByRole('link', { name }).click();
      assert.equal(await freshness.textContent(), since);
    }
  });
});
