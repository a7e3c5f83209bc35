// A row's receipts: which queues got it, and when.

import { counted } from './format.js';
import { html } from './html.js';
import { badge, expandableError, name, time } from './parts.js';

/** @import { Receipt, Row } from './api.js' */

// A line of the list has no room for all of a route's receivers.
const MAX_LISTED = 3;

/** @type {Record<Receipt['state'], {tone: string, label: string, meaning: string}>} The worst first. */
const STATES = {
  unrepaired: { tone: 'bad', label: 'unrepaired', meaning: 'No receipt came, and its repairs have ended.' },
  dead_lettered: { tone: 'bad', label: 'dead-lettered', meaning: "It arrived, and went to the receiver's dead-letter queue." },
  lost: { tone: 'warning', label: 'lost', meaning: 'It left the queue without a receipt, and will be sent again.' },
  given_up: { tone: 'unknown', label: 'given up', meaning: 'No receipt came, and it is no longer awaited.' },
  awaited: { tone: 'unsent', label: 'awaited', meaning: 'The broker took it. No receipt has come yet.' },
  unsent: { tone: 'unknown', label: 'not sent', meaning: 'A receipt is owed once the row is delivered.' },
  received: { tone: 'good', label: 'received', meaning: '' },
};
const ORDER = Object.keys(STATES);
const OPEN_STATES = ['awaited', 'lost', 'unrepaired'];

/**
 * The queues that still owe a receipt for a row.
 * @param {Row} row
 */
export function owingQueues({ receipts = [] }) {
  return receipts.filter(({ state }) => OPEN_STATES.includes(state)).map(({ queue }) => queue);
}

/**
 * For the drawer.
 * @param {Row} row
 */
export function receiptsInFull({ receipts = [] }) {
  return receipts.length > 0 && html`
    <section aria-label="Receipts">
      <h3>Receipts</h3>
      <ul class="scope receipts">${receipts.map(fullLine)}</ul>
    </section>`;
}

/**
 * For a line of the list. Of a row that was not sent, its state says all.
 * @param {Row} row
 */
export function receiptsInBrief({ receipts = [] }) {
  const sent = receipts.filter(({ state }) => state !== 'unsent');
  const worstFirst = sent.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
  const shown = worstFirst.slice(0, MAX_LISTED);
  const others = sent.length - shown.length;
  return html`
    ${shown.map((receipt) => html`<p class="receipt">${summary(receipt)}</p>`)}
    ${others > 0 && html`<p class="hint">And ${counted(others, 'more queue')}</p>`}`;
}

/** @param {Receipt} receipt */
function summary({ queue, state, received_at: at }) {
  const { tone, label } = STATES[state];
  return html`<bdi>${name(queue)}</bdi> ${badge(tone, label)} ${at && time(at)}`;
}

/** @param {Receipt} receipt */
function fullLine(receipt) {
  const { queue, state, received_at: at, repairs, last_error: error } = receipt;
  const remarks = [STATES[state].meaning, repairs > 0 && `Sent again ${counted(repairs, 'time')}.`].filter(Boolean);
  return html`
    <li key=${queue}>
      <p class="receipt">${summary(receipt)} ${at && html`<span class="hint">${at}</span>`}</p>
      ${remarks.length > 0 && html`<p class="hint">${remarks.join(' ')}</p>`}
      ${error && html`<div class="hint">Last error: ${expandableError(error)}</div>`}
    </li>`;
}
