// Clicks, types and goes Back at random, against a slow API. TEST_SEEDS, such as "7,8", chooses other walks.

import assert from 'node:assert/strict';
import { describe } from 'node:test';
import { setTimeout as delay } from 'node:timers/promises';

import { useBrowser } from './browser.js';
import { listedIds } from './page.js';
import { startRelay } from './relay.js';
import { uniqueName } from './servers.js';
import { until } from './wait.js';

const SEEDS = (process.env.TEST_SEEDS ?? '1,2').split(',').map(Number);
const STEPS = 150;
const MAX_LATENCY_MS = 250;
const OUTBOXES = ['eu', 'us', 'asia'];
const ROWS = 40;

/** Gives a function that picks a whole number below a bound, by a linear congruential generator. */
function randomFrom(seed) {
  let state = seed;
  return (bound) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
}

/** Runs in the page, where alone it is certain what is on screen at the instant of a request. */
function recordRequests() {
  const { document, fetch, location } = globalThis;
  globalThis.requests = [];
  globalThis.fetch = (url, options) => {
    const named = /outboxes\/([^/?]+)/.exec(url)?.[1];
    const addressed = new URLSearchParams(location.search).get('outbox');
    const question = options.method === 'POST' && document.querySelector('dialog.question')?.textContent;
    if (named) globalThis.requests.push({ url, named, addressed, question });
    return fetch(url, options);
  };
}

/** Runs in the page. Scrolls to one of the matching controls that a person could reach, and gives its middle. */
function aim([selector, choice]) {
  const { document } = globalThis;
  const scope = document.querySelector('dialog.question[open]') ?? document.querySelector('dialog[open]') ?? document;
  const controls = [...scope.querySelectorAll(selector)].filter((node) => !node.disabled && node.checkVisibility());
  const control = controls[choice % controls.length];
  if (!control) return null;
  control.scrollIntoView({ block: 'center' });
  const { x, y, width, height } = control.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

/** Each step's name and what it does. One that is listed twice is twice as likely. */
function stepsOn(page, random) {
  async function click(selector) {
    const point = await page.evaluate(aim, [selector, random(1000)]);
    if (point) await page.mouse.click(...point);
    return point;
  }
  async function type(selector, texts) {
    const text = texts[random(texts.length)];
    if (await click(selector)) await page.keyboard.type(text);
  }
  const travel = (way) => page.evaluate(async (name) => {
    const { navigation } = globalThis;
    if (!(name === 'back' ? navigation.canGoBack : navigation.canGoForward)) return;
    // Closing a row travels too, and may overtake this.
    await navigation[name]().committed.catch((error) => (error.name === 'AbortError' ? null : Promise.reject(error)));
  }, way);
  const follow = ['follow a link', () => click('#picker a, #home-body a')];
  const filter = ['type in a filter', () => type('#filter input', ['e', 'us', '1h'])];
  const back = ['go Back', () => travel('back')];
  const confirm = ['confirm', () => click('dialog button.primary, dialog button.danger')];
  return [
    follow,
    follow,
    filter,
    filter,
    back,
    back,
    confirm,
    confirm,
    ['go Forward', () => travel('forward')],
    ['type a search', () => type('#search', ['1', 'none'])],
    ['press Enter', () => page.keyboard.press('Enter')],
    ['press Escape', () => page.keyboard.press('Escape')],
    ['open a row', () => click('#rows-body button')],
    ['turn the page', () => click('#next-page, #previous-page')],
    ['choose a list', () => click('.tile.dead, #clear-filter')],
    ['start an action', () => click('#pause, #bulk-actions button, #failures button')],
    ['press a button', () => click('main button, dialog button')],
  ];
}

describe('a random walk', { concurrency: 2 }, () => {
  const it = useBrowser();

  for (const seed of SEEDS) {
    it(`with seed ${seed} asks only about the outbox on screen, which still refreshes`, async (t, open) => {
      const relay = await startRelay(t, { outboxes: Object.fromEntries(OUTBOXES.map((name) => [name, {}])) });
      // No queue takes a replayed row, so it dies again.
      const deadRow = (name) => ({ routing_key: `'${uniqueName()}-${name}'`, content: "''", dead_at: "datetime('now')" });
      for (const name of OUTBOXES) await relay.put(Array(ROWS).fill(deadRow(name)), name);
      const latency = randomFrom(seed + 1);
      const prepare = async (page) => {
        await page.addInitScript(recordRequests);
        await page.route('**/api/**', (route) => delay(latency(MAX_LATENCY_MS)).then(() => route.fallback()));
      };
      // A row may have changed since it was shown, and a slow machine may keep the relay busy.
      const page = await open(relay.link(), { prepare, failures: /400|409|503/ });
      await page.locator('#home-body a').first().waitFor();

      const random = randomFrom(seed);
      const steps = stepsOn(page, random);
      const walk = [];
      for (let step = 0; step < STEPS; step++) {
        const [name, take] = steps[random(steps.length)];
        walk.push(name);
        await take();
        if (random(3) === 0) await until('the list to be read', async () => (await page.locator('[aria-busy="true"]').count()) === 0);
        const requests = await page.evaluate(() => globalThis.requests.splice(0));
        const strays = requests.filter(({ named, addressed, question }) => named !== addressed || (question && !question.includes(named)));
        assert.deepEqual(strays, [], `after: ${walk.join(', ')}`);
      }

      await until('the dialogs to close', async () => (await page.getByRole('dialog').count()) === 0 || page.keyboard.press('Escape'));
      if (!new URL(page.url()).searchParams.has('outbox')) await page.locator('#home-body a').first().press('Enter');
      const name = new URL(page.url()).searchParams.get('outbox');
      const marker = deadRow(name);
      await page.locator('#clear-filter').press('Enter');
      await page.getByLabel('Routing key').fill(marker.routing_key.slice(1, -1));
      await page.keyboard.press('Enter');
      await page.getByText('No row matches.').waitFor();
      await relay.put([marker], name);
      await until('the list to refresh', async () => (await listedIds(page)).includes(String(ROWS + 1)));
      await page.locator('#failures').getByText(marker.routing_key.slice(1, -1)).waitFor();
      await page.locator('#freshness').getByText('Live').waitFor();
    });
  }
});
