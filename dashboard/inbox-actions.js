// Retry and skip, and what each one warns of.

import { askFirst, bulkAction, doNow, emphasis } from './actions.js';
import { duration } from './format.js';
import { html } from './html.js';
import { button } from './parts.js';
import { hasExpired } from './why.js';

/**
 * @import { Action, Actions } from './actions.js'
 * @import { Detail } from './api.js'
 * @import { Table } from './table.js'
 */

const TO_WORKERS = 'Retried rows go to the workers with fresh attempts, unless an earlier row of their key holds them.';

/** @type {Record<string, string>} */
const RETRY_EFFECTS = {
  processed: `${TO_WORKERS} A worker has processed this before, so its effect will happen again.`,
  skipped: `${TO_WORKERS} Later rows of the same key may have been processed since.`,
  held: 'Retried rows get fresh attempts, but stay held until the earlier row of their key is processed or skipped.',
};

/**
 * @param {Table} table
 * @returns {Actions}
 */
export function inboxActions(table) {
  return {
    bulk: [bulkAction(table, 'Retry', retry), bulkAction(table, 'Skip', () => skip(table), { endsRows: true })],
    rowButtons(row) {
      const canRetry = !isPlaceholder(row) && !hasExpired(row) && row.state !== 'ready';
      // Only a question keeps these from taking effect twice, or against an earlier decision.
      if (row.state in table.states.finished) return canRetry && button('Retry…', () => askFirst(table, retry(row), row));
      return html`
        ${canRetry && button('Retry', () => doNow(table, retry(row), row), emphasis(row))}
        ${button('Skip…', () => askFirst(table, skip(table, hasExpired(row)), row), { class: 'danger' })}`;
    },
  };
}

/**
 * A placeholder holds the key of a message in the dead-letter queue. It has nothing for a worker.
 * @param {Detail} row
 */
function isPlaceholder({ last_error, body_bytes }) {
  return body_bytes === 0 && Boolean(last_error?.startsWith('dead-lettered: '));
}

/**
 * @param {{state?: string}} shared What the rows have in common.
 * @returns {Action}
 */
function retry({ state = '' }) {
  return { route: 'retry', past: 'Retried', effect: RETRY_EFFECTS[state] ?? TO_WORKERS, isDangerous: state === 'processed' };
}

/**
 * @param {Table} table
 * @param {boolean} [isExpired]
 * @returns {Action}
 */
function skip({ retentionSeconds }, isExpired = false) {
  const wayBack = retentionSeconds === null
    ? `Nothing is deleted${isExpired ? '' : ', and a retry brings them back'}.`
    : `Retention deletes them ${duration(retentionSeconds)} after the skip. Then they are gone for good.`;
  const effect = `Skipped rows count as processed though no worker has done so, and no longer hold back their keys. ${wayBack}`;
  return { route: 'skip', past: 'Skipped', effect, isDangerous: true };
}
