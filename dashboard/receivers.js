// What each receiving queue owes an outbox.

import { count, counted, duration } from './format.js';
import { html } from './html.js';
import { badge, button, name } from './parts.js';
import { unrepairedButtons } from './receipt-actions.js';
import { isOverdue } from './receipt-findings.js';
import { showRows } from './table-page.js';

/**
 * @import { Receiver, Summary } from './api.js'
 * @import { Table } from './table.js'
 */

/**
 * An outbox without receivers has no such card.
 * @param {Table} table
 * @param {Summary | null} status
 * @param {boolean} isStale
 */
export function receiversCard(table, status, isStale) {
  if (!status?.receivers?.length) return null;
  return html`
    <section id="receivers" class="card" aria-labelledby="receivers-title">
      <header>
        <h2 id="receivers-title">Receivers</h2>
        <p>Delivered rows without a queue's receipt. Awaited includes lost and unrepaired.</p>
      </header>
      <table class=${isStale ? 'receivers stale' : 'receivers'}>
        <thead>
          <tr>
            <th>Queue</th><th>State</th><th class="number">Awaited</th><th class="number">Oldest</th>
            <th class="number">Lost</th><th class="number">Unrepaired</th><th><span class="unseen">Actions</span></th>
          </tr>
        </thead>
        <tbody id="receivers-body">${status.receivers.map((receiver) => line(table, status, receiver))}</tbody>
      </table>
    </section>`;
}

/**
 * @param {Table} table
 * @param {Summary} status
 * @param {Receiver} receiver
 */
function line(table, status, receiver) {
  const { queue, awaiting, lost, unrepaired, oldest_awaited_seconds: oldest } = receiver;

  /** @type {(rows: number, filter: string, adjective: string) => import('./html.js').Content} */
  const link = (rows, filter, adjective) => {
    if (rows === 0) return '0';
    const label = `View ${counted(rows, `${adjective} row`)} of ${queue}`;
    return button(count(rows), () => showRows(table, { [filter]: queue }), { class: 'link', 'aria-label': label });
  };

  const buttons = table.canAct && unrepaired > 0 && html`<div class="inline">${unrepairedButtons(table, queue)}</div>`;
  return html`
    <tr key=${queue}>
      <td class="title"><bdi>${name(queue)}</bdi></td>
      <td class="standing">${standing(receiver, status)}</td>
      <td class="number" data-label="Awaited">${link(awaiting, 'awaiting', 'awaited')}</td>
      <td class="number" data-label="Oldest">${awaiting > 0 ? duration(oldest) : '–'}</td>
      <td class="number" data-label="Lost">${count(lost)}</td>
      <td class="number" data-label="Unrepaired">${link(unrepaired, 'unrepaired', 'unrepaired')}</td>
      <td class="actions">${buttons}</td>
    </tr>`;
}

/**
 * @param {Receiver} receiver
 * @param {Summary} status
 */
function standing(receiver, status) {
  if (receiver.unrepaired > 0) return badge('bad', 'unrepaired');
  if (receiver.lost > 0) return badge('warning', 'repairing');
  if (isOverdue(receiver, status)) return badge('warning', 'overdue');
  // The error may be that nothing could be counted.
  return status.receipt_error ? badge('unknown', 'unknown') : badge('good', 'ok');
}
