// Sending delivered rows again to one queue, and giving up on their receipts.

import { askFirst, countThenAsk } from './actions.js';
import { owingQueue } from './delivery-filters.js';
import { html } from './html.js';
import { button, factList, name } from './parts.js';
import { owingQueues } from './receipts.js';
import { queueField, replayOptions, TO_ONE_QUEUE } from './replay-options.js';
import { hasExpired } from './why.js';

/**
 * @import { Action, BulkAction } from './actions.js'
 * @import { Detail } from './api.js'
 * @import { Content } from './html.js'
 * @import { Table } from './table.js'
 */

const GIVING_UP = 'The rows stay delivered, but are no longer awaited or repaired, so the queue may never get them. '
  + 'Later rows of their keys go on without them, and retention may delete them.';

/**
 * For a delivered row's drawer.
 * @param {Table} table
 * @param {Detail} row
 */
export function receiptButtons(table, row) {
  const owing = owingQueues(row);
  const known = row.receipts?.map(({ queue }) => queue) ?? [];
  /** @type {Action} */
  const send = {
    route: 'replay',
    verb: 'Send',
    title: (subject) => `Send ${subject} to one queue?`,
    past: 'Queued',
    effect: TO_ONE_QUEUE,
    more: queueField(known, owing.length === 1 ? owing[0] : undefined, { required: true, pattern: '.*\\S.*' }),
    typedFields: replayOptions,
  };
  const scope = html`<div class="scope">${factList({ 'Awaiting receipt from': name(owing.join(', ')) })}</div>`;
  return html`
    ${!hasExpired(row) && button('Send to one queue…', () => askFirst(table, send, row))}
    ${owing.length > 0 && button('Give up on receipts…', () => askFirst(table, giveUp(scope), row), { class: 'danger' })}`;
}

/**
 * For a queue's line under Receivers.
 * @param {Table} table
 * @param {string} queue
 */
export function unrepairedButtons(table, queue) {
  const filter = { unrepaired: queue };
  /** @type {Action} */
  const sendAgain = {
    route: 'replay',
    verb: 'Send',
    title: (subject) => `Send ${subject} again?`,
    past: 'Queued',
    effect: TO_ONE_QUEUE,
    fields: { to_queue: queue },
  };
  return html`
    ${button('Send again…', () => countThenAsk(table, sendAgain, filter))}
    ${button('Give up…', () => countThenAsk(table, giveUp(), filter), { class: 'danger' })}`;
}

/**
 * @param {Table} table
 * @returns {BulkAction}
 */
export function giveUpAction(table) {
  return {
    listLabel: 'Give up on receipts…',
    isDangerous: true,
    suits: (filter) => owingQueue(filter) !== undefined,
    run: (filter) => countThenAsk(table, giveUp(), filter),
  };
}

/**
 * @param {Content} [more]
 * @returns {Action}
 */
function giveUp(more) {
  return {
    route: 'discard',
    verb: 'Give up',
    title: (subject) => `Give up on receipts for ${subject}?`,
    past: 'Gave up on receipts for',
    effect: GIVING_UP,
    isDangerous: true,
    more,
  };
}
