// Headless Chromium, and pages that record whatever a sound dashboard never does.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { after, before, it } from 'node:test';

import { chromium } from 'playwright-core';

import { DEADLINE_MS } from './wait.js';

// The browser itself logs each request that fails.
const FAILED_REQUEST = /^Failed to load resource/;

function launch() {
  const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, 'chromium')).find(existsSync);
  if (!executablePath) throw new Error('chromium is not on PATH; scripts/checks/dashboard provides it');
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}

/**
 * Gives a suite one browser, and an `it` whose tests get a function to open pages with. A test fails if its page has
 * an error, a script dialog, a request to anywhere but the relay, or a failed request that `failures` does not match.
 */
export function useBrowser() {
  let browser;
  before(async () => (browser = await launch()));
  after(() => browser?.close());

  return (name, test) =>
    it(name, async (t) => {
      const pages = [];
      const faults = [];
      async function open(url, { failures, prepare, ...options } = {}) {
        const page = await browser.newPage(options);
        pages.push(page);
        page.setDefaultTimeout(DEADLINE_MS);
        watch(page, url, failures, faults);
        await prepare?.(page);
        await page.goto(url);
        return page;
      }
      try {
        await test(t, open);
        assert.deepEqual(faults, []);
      } finally {
        await Promise.all(pages.map((page) => page.close()));
      }
    });
}

function watch(page, url, failures, faults) {
  const isExpected = (text) => FAILED_REQUEST.test(text) && failures?.test(text);
  page.on('console', (message) => message.type() === 'error' && !isExpected(message.text()) && faults.push(message.text()));
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('dialog', (dialog) => {
    faults.push(`a script opened a dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on('request', (request) => new URL(request.url()).origin !== new URL(url).origin && faults.push(`requested ${request.url()}`));
}
