import assert from 'node:assert/strict';
import { buffer } from 'node:stream/consumers';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { dialog, failureLine, listedIds, openRow, press, region, search } from './page.js';
import { startInbox, startRelay } from './relay.js';
import { uniqueName } from './servers.js';
import { becomes } from './wait.js';

const DEAD = { routing_key: "'k'", dead_at: "datetime('now')" };
const UTC_TIME = /\d\dT\d\d:\d\d/;

/** Whether none of the text is scrolled or cut away within the element. */
const isUncut = (locator) => locator.evaluate((node) => node.scrollHeight <= node.clientHeight);

describe('a row as it is read', { concurrency: 4 }, () => {
  const it = useBrowser();

  it("has a traceback's exception in view, and all its lines in the drawer", async (t, open) => {
    const { url, insert } = await startInbox(t);
    const frames = Array.from({ length: 60 }, (_, index) => `  File "/app/step_${index}.py", line ${index}, in run\n    return next_step(order)`);
    const exception = 'UniqueViolation: duplicate key\nDETAIL: order 7 exists';
    const traceback = `Traceback (most recent call last):\n${frames.join('\n')}\n${exception}\n`;
    await insert({ attempts: 1, last_error: `'${traceback}'`, next_attempt_at: "datetime('now', '+1 hour')" });
    const page = await open(url, { timezoneId: 'Asia/Kolkata' });
    const short = `Traceback (most recent call last): […]\n${exception}`;

    const cause = failureLine(page, 'Traceback').locator('.cause');
    assert.equal(await cause.locator('.lines').innerText(), short);
    assert.ok(await isUncut(cause));
    const why = await page.locator('#rows-body .cause').innerText();
    assert.ok(why.startsWith(`${short}; next try at `), why);
    assert.match(why, /GMT\+5:30$/);
    const detail = await openRow(page, 1);
    assert.ok((await detail.locator('.reason p').innerText()).startsWith(short));
    assert.equal((await region(detail, 'Last error').locator('pre').innerText()).trimEnd(), traceback.trimEnd());

    await press(detail, 'Close');
    await press(failureLine(page, 'Traceback'), 'View');
    await press(page, 'Skip all matching…');
    await dialog(page, 'Skip 1 row?').getByText('order 7 exists').waitFor();
  });

  it('has its bytes in hex though they are UTF-8, and a large body as a download', async (t, open) => {
    const relay = await startRelay(t);
    const bodies = ["x'48c3a9'", "x'08011000'", "CAST(printf('%.*c', 100000, 'x') AS blob)"];
    await relay.put(bodies.map((bytes) => ({ ...DEAD, content_bytes: bytes })));
    const page = await open(relay.link());
    const body = region(page, 'Body');

    await openRow(page, 1);
    assert.equal(await body.locator('pre').textContent(), 'Hé');
    await press(body, 'Show as hex');
    await becomes(() => body.locator('pre').textContent(), '48 c3 a9');
    await press(page, 'Close');
    await openRow(page, 2);
    assert.equal(await body.locator('pre').textContent(), '08 01 10 00');
    await press(page, 'Close');

    await openRow(page, 3);
    await body.getByText('only the start is shown').waitFor();
    const [download] = await Promise.all([page.waitForEvent('download'), press(body, 'Download')]);
    assert.equal(download.suggestedFilename(), 'default-row-3.bin');
    assert.ok((await buffer(await download.createReadStream())).equals(Buffer.alloc(100_000, 'x')));
  });

  it("has its schedule in the reader's zone", async (t, open) => {
    const relay = await startRelay(t);
    const id = await relay.insert('scheduled', 'later', { queue: uniqueName(), delay: '1h' });
    const page = await open(relay.link(), { timezoneId: 'Asia/Kolkata' });
    const local = /^scheduled for .* GMT\+5:30$/;

    await region(page, 'Rows').getByText(local).waitFor();
    assert.doesNotMatch(await page.getByRole('main').innerText(), UTC_TIME);
    await (await openRow(page, id)).getByText(local).waitFor();
  });

  it('is found by a filter with spaces around it, and says why a number matched', async (t, open) => {
    const relay = await startRelay(t);
    const row = (messageId, key) => ({ ...DEAD, content: "''", message_id: `'${messageId}'`, ordering_key: `'${key}'` });
    await relay.put([row('a', 'x'), row('1', 'y'), row('b', '1')]);
    const page = await open(relay.link());

    await page.getByLabel('Ordering key', { exact: true }).fill('  y ');
    await page.keyboard.press('Tab');
    await becomes(() => listedIds(page), ['2']);
    assert.equal(await page.getByLabel('Ordering key', { exact: true }).inputValue(), 'y');

    await search(page, '1');
    const reasons = ['Matched by its row id', 'Matched by its ordering key', 'Matched by its message id'];
    await becomes(() => page.locator('#rows-body .match').allTextContents(), reasons);
  });

  it('is not asked for with input that makes no sense, which is said plainly', async (t, open) => {
    const relay = await startRelay(t);
    await relay.fill('dead', 1);
    const page = await open(relay.link('?state=dead'));
    const rows = region(page, 'Rows');

    for (const [age, message] of [['15', 'needs a unit, such as 15s, 15m, 15h or 15d.'], ['soon', '“soon” is not an age.']]) {
      await rows.getByLabel('Older than').fill(age);
      await page.keyboard.press('Enter');
      await rows.getByText(message).waitFor();
      assert.ok(await rows.getByRole('button', { name: 'Discard all matching…' }).isDisabled());
    }
    await rows.getByLabel('Older than').fill('1h 30min');
    await page.keyboard.press('Enter');
    await rows.getByText('No row matches.').waitFor();

    const messages = {
      '?row=abc': '“abc” is not a row id.',
      '?row=..': '“..” is not a row id.',
      '?row=99999999999999999999': 'is not a row id.',
      '?state=ready': 'There is no state “ready” here.',
      '?after=x': 'The address names a page that does not exist.',
    };
    for (const [query, message] of Object.entries(messages)) {
      await page.goto(`${relay.url}${query}`);
      await page.getByText(message).waitFor();
    }
  });
});
