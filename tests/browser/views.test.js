import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, headline, listedIds, notices, openRow, press, search } from './page.js';
import { startRelay } from './relay.js';
import { becomes, until } from './wait.js';

const dead = (routingKey) => ({ routing_key: `'${routingKey}'`, content: "'body'", dead_at: "datetime('now')" });

/** Holds back the requests whose address matches, until the test lets them go on. */
async function hold(page, pattern) {
  const held = [];
  let isHolding = true;
  await page.route(pattern, (route) => (isHolding ? held.push(route) : route.fallback()));
  return {
    arrived: () => until(`a request for ${pattern}`, () => held.length > 0),
    stopHolding: () => (isHolding = false),
    release() {
      isHolding = false;
      return Promise.all(held.map((route) => route.fallback()));
    },
  };
}

describe('a view', { concurrency: 4 }, () => {
  const it = useBrowser();

  it('leaves nothing behind when it is left with a filter half typed', async (t, open) => {
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {}, asia: {} } });
    await relay.fill('dead', 1, 'eu');
    const page = await open(relay.link());

    await page.getByRole('link', { name: 'us' }).click();
    await page.getByLabel('Exchange').pressSequentially('half');
    await page.goBack();
    await page.getByRole('link', { name: 'asia' }).click();
    await press(page, 'Pause');
    const question = dialog(page, 'Pause publishing?');
    const asked = await question.textContent();
    await press(question, 'Pause');
    await question.waitFor({ state: 'detached' });

    const paused = await Promise.all(['eu', 'us', 'asia'].map(async (name) => (await relay.call(name)).paused));
    assert.deepEqual(paused, [false, false, true]);
    assert.match(asked, /Outbox asia/);
    await becomes(() => notices(page), ['Outbox asia: Publishing is paused.']);
    assert.equal(new URL(page.url()).search, '?outbox=asia');
    assert.deepEqual(await listedIds(page), []);
  });

  it('goes on refreshing after an action in the drawer', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 2);
    const page = await open(relay.link());

    const detail = await openRow(page, 1);
    const reads = await hold(page, '**/rows/1');
    await press(detail, 'Discard…');
    await press(dialog(page, 'Discard row 1?'), 'Discard');
    await becomes(() => listedIds(page), ['2']);
    await detail.waitFor({ state: 'hidden' });
    await reads.release();

    await relay.fill('dead', 1);
    await becomes(() => listedIds(page), ['2', '3']);
  });

  it('goes on refreshing after Next is pressed during a refresh', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 26);
    const page = await open(relay.link());
    await page.getByRole('button', { name: 'Open row 25' }).waitFor();

    const refresh = await hold(page, '**/rows?*');
    await refresh.arrived();
    refresh.stopHolding();
    await press(page, 'Next');
    await becomes(() => listedIds(page), ['26']);

    await relay.fill('dead', 1);
    await becomes(() => listedIds(page), ['26', '27']);
  });

  it('searches again when Search is pressed again', async (t, open) => {
    const relay = await startRelay(t);
    // So many that the search is not repeated unasked.
    await relay.fill('delivered', 11_000);
    const page = await open(relay.link());

    await search(page, 'late');
    await page.getByText('No row matches.').waitFor();
    await relay.put([{ ...dead('any'), message_id: "'late'" }]);
    await press(page, 'Search');
    await becomes(() => listedIds(page), ['11001']);
  });

  it('takes a slow click on a bulk button straight from a filter, with what was typed', async (t, open) => {
    const relay = await startRelay(t);
    await relay.put([dead('wanted'), ...Array(8).fill(dead('other'))]);
    const page = await open(relay.link('?state=dead'), { viewport: { width: 1280, height: 1600 } });
    await page.getByRole('button', { name: 'Open row 9' }).waitFor();

    await page.getByLabel('Routing key').pressSequentially(' wanted ');
    await page.getByRole('button', { name: 'Discard all matching…' }).hover();
    await page.mouse.down();
    // A shorter list would have come by now, and moved the button.
    await page.waitForResponse('**/overview');
    await page.mouse.up();

    await press(dialog(page, 'Discard 1 row?'), 'Discard');
    await page.getByText('Discarded 1 row.').waitFor();
    assert.equal((await relay.row(1)).state, 'discarded');
    assert.equal(new URL(page.url()).search, '?state=dead&routing_key=wanted');
  });

  it('can be left while a count or a change hangs, and the result still names its outbox', async (t, open) => {
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {} } });
    await relay.fill('dead', 2, 'us');
    const page = await open(relay.link('?outbox=us&state=dead'));

    const count = await hold(page, '**/discard');
    await press(page, 'Discard all matching…');
    await count.arrived();
    const givenUp = page.waitForEvent('requestfailed', (request) => request.url().endsWith('/discard'));
    await press(dialog(page, 'Counting the rows…'), 'Cancel');
    await givenUp;
    count.stopHolding();

    await press(page, 'Discard all matching…');
    await dialog(page, 'Discard 2 rows?').waitFor();
    const change = await hold(page, '**/discard');
    await press(dialog(page, 'Discard 2 rows?'), 'Discard');
    await change.arrived();
    await press(page, 'Hide');
    await page.getByRole('link', { name: 'eu' }).click();
    await headline(page, 'All clear');
    assert.deepEqual(await notices(page), ['Outbox us: Working…']);

    await change.release();
    await becomes(() => notices(page), ['Outbox us: Discarded 2 rows.']);
  });
});
