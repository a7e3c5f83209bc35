import assert from 'node:assert/strict';
import { describe } from 'node:test';

import { useBrowser } from './browser.js';
import { headline, region } from './page.js';
import { startInbox, startRelay } from './relay.js';

const MARKUP = '<img src=x onerror=alert(1)>';

describe('a reload', { concurrency: 2 }, () => {
  const it = useBrowser();

  it('that is refused shows its cause as text on every page, until one is applied', async (t, open) => {
    const { relay, url, queue } = await startInbox(t, { outboxes: { default: {} } });
    const page = await open(url);
    const card = region(page, 'Settings');
    await page.locator('#home-table').waitFor();
    assert.equal(await card.count(), 0);

    await relay.reload({ relay: { [MARKUP]: 1 } });
    await card.getByText('The last reload was refused.').waitFor();
    for (const name of [null, 'default', queue]) {
      if (name) {
        await page.getByRole('link', { name }).click();
        await page.locator('#picker [aria-current]').filter({ hasText: name }).waitFor();
      }
      await card.getByText(MARKUP).waitFor();
      assert.equal(await card.locator('img').count(), 0);
    }

    await relay.reload();
    await card.waitFor({ state: 'detached' });
  });

  it('names the settings that need a restart, also once the outbox on the page is gone', async (t, open) => {
    const relay = await startRelay(t, { outboxes: { eu: {}, us: {} } });
    // The page may ask about its outbox before it learns that the outbox is gone.
    const page = await open(relay.link(), { failures: /404/ });
    await page.getByRole('link', { name: 'us', exact: true }).click();
    const card = region(page, 'Settings');
    const changes = { http: { listen: '127.0.0.1:1' }, log: { format: 'json' } };

    await relay.reload(changes);
    await card.waitFor();
    const text = 'A restart is needed. Until then, this instance keeps the old value of http.listen, log.format.';
    assert.equal(await card.textContent(), text);

    await relay.reload({ ...changes, outboxes: relay.outboxes.slice(0, 1) });
    await headline(page, 'There is no outbox “us”');
    assert.equal(await card.textContent(), text);
  });
});
