// Headless Chromium, and pages that record whatever a sound dashboard never does.

import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

import { chromium } from 'playwright-core';

import { DEADLINE_MS } from './relay.js';

export function launchBrowser() {
  const executablePath = process.env.PATH.split(delimiter).map((folder) => join(folder, 'chromium')).find(existsSync);
  if (!executablePath) throw new Error('chromium is not on PATH; scripts/checks/dashboard provides it');
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}

/** `faults` gathers errors, script dialogs and requests to anywhere but the relay. */
export async function openPage(t, browser, url, options = {}) {
  const page = await browser.newPage(options);
  t.after(() => page.close());
  page.setDefaultTimeout(DEADLINE_MS);
  const faults = [];
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('dialog', (dialog) => {
    faults.push(`a script opened a dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on('request', (request) => new URL(request.url()).origin !== new URL(url).origin && faults.push(`requested ${request.url()}`));
  await page.goto(url);
  return { page, faults };
}
