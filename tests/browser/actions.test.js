import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, listedIds, openRow, press, region } from './page.js';
import { startRelay } from './relay.js';
import { declareQueue, uniqueName } from './servers.js';
import { becomes } from './wait.js';

describe('an action', { concurrency: 4 }, () => {
  const it = useBrowser();

  it('replays a group of failures to a corrected routing key', async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    for (const body of ['a', 'b']) await relay.insert('dead', body, { queue: `${queue}-typo` });
    const bystander = await relay.insert('dead', 'other', { queue: uniqueName() });
    const consumer = await declareQueue(t, queue);
    const page = await open(relay.link());

    await press(region(page, 'Failures').getByRole('row').filter({ hasText: queue }), 'Replay…');
    const question = dialog(page, 'Replay 2 rows?');
    await question.getByLabel('With routing key').fill(queue);
    await press(question, 'Replay');

    assert.deepEqual((await consumer.received(2)).toSorted(), ['a', 'b']);
    assert.equal((await relay.row(bystander)).state, 'dead');
  });

  it('counts and asks before it discards, and the discard frees the key', async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    const missing = uniqueName();
    const consumer = await declareQueue(t, queue);
    const dead = await relay.insert('dead', 'bad', { queue: missing, 'ordering-key': 'k' });
    const held = await relay.insert('held', 'good', { queue, 'ordering-key': 'k' });
    const page = await open(relay.link());

    await page.getByRole('button', { name: `Open row ${held}` }).waitFor();
    await press(region(page, 'Failures'), 'View');
    await page.getByRole('button', { name: `Open row ${held}` }).waitFor({ state: 'detached' });
    assert.equal(await region(page, 'Rows').getByLabel('Routing key').inputValue(), missing);
    await press(page, 'Discard all matching…');
    await press(dialog(page, 'Discard 1 row?'), 'Cancel');
    assert.equal((await relay.row(dead)).state, 'dead');

    await press(page, 'Discard all matching…');
    await press(dialog(page, 'Discard 1 row?'), 'Discard');
    await page.getByText('Discarded 1 row.').waitFor();
    assert.equal((await relay.row(dead)).state, 'discarded');
    assert.deepEqual(await consumer.received(1), ['good']);
  });

  it('pauses and resumes publishing', async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    const consumer = await declareQueue(t, queue);
    const id = await relay.insert('scheduled', 'waited', { queue, delay: '1h' });
    const page = await open(relay.link());

    await press(page, 'Pause');
    await press(dialog(page, 'Pause publishing?'), 'Pause');
    await headline(page, 'Publishing is paused');
    await press(page, 'Resume');
    await headline(page, 'All clear');
    await press(await openRow(page, id), 'Replay…');
    await press(dialog(page, `Replay row ${id}?`), 'Replay');

    assert.deepEqual(await consumer.received(1), ['waited']);
  });

  it('leaves rows that came to match after the count', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 2);
    const page = await open(relay.link('?state=dead'));

    await press(page, 'Discard all matching…');
    await dialog(page, 'Discard 2 rows?').waitFor();
    await relay.fill('dead', 1);
    await press(dialog(page, 'Discard 2 rows?'), 'Discard');

    await page.getByText('Discarded 2 rows.').waitFor();
    await becomes(() => listedIds(page), ['3']);
  });

  it('offers to count again when the count is no longer known', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 2);
    const page = await open(relay.link('?state=dead'), { failures: /409/ });

    await press(page, 'Discard all matching…');
    await dialog(page, 'Discard 2 rows?').waitFor();
    await relay.fill('dead', 1);
    await page.route('**/discard', (route) => route.fulfill({ status: 409, json: { error: 'the rows have changed' } }), { times: 1 });
    await press(dialog(page, 'Discard 2 rows?'), 'Discard');
    await page.getByRole('alert').getByText('The rows have changed.').waitFor();
    await press(page, 'Count again');
    await press(dialog(page, 'Discard 3 rows?'), 'Discard');
    await page.getByText('Discarded 3 rows.').waitFor();
  });

  it('does nothing to a row that was delivered after it was shown', async (t, open) => {
    const relay = await startRelay(t);
    const queue = uniqueName();
    const id = await relay.insert('dead', 'once', { queue });
    const consumer = await declareQueue(t, queue);
    const page = await open(relay.link(), { failures: /409/ });

    await press(await openRow(page, id), 'Change destination…');
    await relay.call('default/replay', { ids: [id] });
    await relay.reaches(id, 'delivered');
    const { version } = await relay.row(id);
    const question = dialog(page, `Replay row ${id}?`);
    await press(question, 'Replay');

    await question.getByRole('alert').getByText(/delivered/).waitFor();
    assert.deepEqual(await question.getByRole('button').allTextContents(), ['Cancel']);
    assert.equal((await relay.row(id)).version, version);
    await relay.insert('delivered', 'last', { queue });
    assert.deepEqual(await consumer.received(2), ['once', 'last']);
  });

  it('shows its progress, also when another instance answers for it', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 40);
    const page = await open(relay.link('?state=dead'));
    await press(page, 'Discard all matching…');
    const question = dialog(page, 'Discard 40 rows?');
    await question.waitFor();
    // A real action ends too soon to be watched, so this one is held on its way.
    let held;
    let actions = [];
    await page.route('**/discard', (route) => (held = route));
    await page.route('**/actions', (route) => route.fulfill({ json: { actions } }));

    const asked = page.waitForResponse('**/actions');
    await press(question, 'Discard');
    await asked;
    assert.equal(await question.getByRole('progressbar').getAttribute('value'), null);
    const { selection } = held.request().postDataJSON();
    actions = [
      { action: 'discard', selection: 'of someone else', done: 1, matched: 2 },
      { action: 'discard', selection, done: 10, matched: 40 },
    ];
    await question.getByText('10 of 40').waitFor();
    assert.equal(await question.getByRole('progressbar').evaluate((bar) => bar.position), 0.25);
    await held.continue();
    await page.getByText('Discarded 40 rows.').waitFor();
  });
});
