// The lines of the row list.

import { keepingFocus } from './focus.js';
import { capitalized, count, duration } from './format.js';
import { html } from './html.js';
import { button, destinationLabel, errorText, stateBadge, time } from './parts.js';
import { receiptsInBrief } from './receipts.js';
import { finishedAt } from './states.js';
import { whyOf } from './why.js';

/**
 * @import { Row } from './api.js'
 * @import { Table } from './table.js'
 */

const MATCHES = { id: 'row id', message_id: 'message id', ordering_key: 'ordering key' };

/**
 * @param {Table} table
 * @param {Row[]} rows
 * @param {boolean} isStale
 */
export function rowsTable(table, rows, isStale) {
  return html`
    <table id="rows-table" class=${isStale ? 'rows stale' : 'rows'} hidden=${rows.length === 0}>
      <thead>
        <tr>
          <th>Id</th><th>State</th><th>Destination</th><th>Why</th>
          <th class="number">Attempts</th><th class="number">Age</th>
        </tr>
      </thead>
      <tbody id="rows-body">${keepingFocus(rows.map((row) => line(table, row)))}</tbody>
    </table>`;
}

/**
 * @param {Table} table
 * @param {Row} row
 */
function line(table, row) {
  const open = () => table.moves.openRow(row.id_text);

  /** @param {MouseEvent} event */
  function openUnlessSelecting({ target }) {
    if (!(target instanceof HTMLButtonElement) && getSelection()?.isCollapsed) open();
  }

  const matches = row.matched_by?.map((field) => MATCHES[field]).join(' and ');
  return html`
    <tr key=${row.id_text} onClick=${openUnlessSelecting}>
      <td>${button(row.id_text, open, { class: 'link', 'aria-label': `Open row ${row.id_text}` })}</td>
      <td>${stateBadge(row.state)}</td>
      <td class="destination">${destinationLabel(row)}</td>
      <td class="cause">
        ${why(table, row)}
        ${receiptsInBrief(row)}
        ${matches && html`<p class="hint match">Matched by its ${matches}</p>`}
      </td>
      <td class="number" data-label="Attempts">${count(row.attempts)}</td>
      <td class="number" data-label="Age">${row.age_seconds === null ? '–' : duration(row.age_seconds)}</td>
    </tr>`;
}

/**
 * @param {Table} table
 * @param {Row} row
 */
function why({ states }, row) {
  const at = finishedAt(states, row);
  // The table has no time of the confirm: any later update of the row moves this one.
  if (at && row.state === 'delivered') return html`Delivered; last updated ${time(at)}`;
  // Or it would look like an operator's doing.
  const cause = row.why.startsWith('expired: ') && ', since its deadline had passed';
  if (at) return html`${capitalized(row.state)} ${time(at)}${cause}`;
  const death = row.state === 'dead' && row.dead_at && html`<p class="hint">Died ${time(row.dead_at)}</p>`;
  return html`${errorText(whyOf(row))}${death}`;
}
