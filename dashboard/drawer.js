// The drawer, which shows one row in full, with why it waits and what can be done about it.

import { AsSent } from './as-sent.js';
import { Body } from './body.js';
import { Dialog } from './dialog.js';
import { count, counted, isLong, placeName, sentence } from './format.js';
import { h, html } from './html.js';
import { rowMistake } from './input.js';
import { block, button, destinationLabel, errorText, factList, name, note, stateBadge, time } from './parts.js';
import { receiptsInFull } from './receipts.js';
import { View } from './view.js';
import { hasExpired, whyOf } from './why.js';

/**
 * @import { Detail } from './api.js'
 * @import { Table } from './table.js'
 * @typedef {{table: Table, id: string, rowButtons: import('./actions.js').Actions['rowButtons']}} Props
 */

const PAST_DEADLINE = 'It has passed. To replay or retry the row, first give it a later expires_at.';

/** @extends {View<Props>} */
export class Drawer extends View {
  #mistake = rowMistake(this.props.id);
  #feed = this.#mistake ? null : this.props.table.feed(this, (signal) => this.props.table.api.row(this.props.id, signal));

  #problem() {
    const error = this.#feed?.error;
    if (!error) return this.#mistake;
    return error.status === 404 ? sentence(error.message) : `Cannot read the row: ${error.message}.`;
  }

  render() {
    const { table, id, rowButtons } = this.props;
    const { closeRow } = table.moves;
    const row = this.#feed?.value;
    const problem = this.#problem();
    const content = html`
      <header>
        <div><p class="place">${placeName(table.place)}</p><h2 id="detail-title">Row ${id}</h2></div>
        ${button('Close', closeRow, { id: 'close-detail' })}
      </header>
      ${note('detail-note', problem, !row && 'Loading…')}
      <div id="detail-body" class=${problem ? 'stale' : ''}>${row && parts(table, row, rowButtons(row))}</div>`;
    const attributes = { id: 'detail', class: 'drawer', 'aria-labelledby': 'detail-title' };
    return h(Dialog, { attributes, content, onDismiss: closeRow, closesOnBackdrop: true });
  }
}

/**
 * The texts are shown as stored: reformatting JSON would round large numbers and hide what is wrong with it.
 * @param {Table} table
 * @param {Detail} row
 * @param {import('./html.js').Content} buttons
 */
function parts(table, row, buttons) {
  const { id_text: id, state, held_by: holder, last_error: error } = row;
  const isInReason = error !== null && row.why.includes(error);
  const isLongError = error !== null && isLong(isInReason ? row.why : error);
  const sentKey = JSON.stringify([row.exchange, row.routing_key]);
  return html`
    <div class="reason ${state}">
      ${stateBadge(state)}
      <p>${errorText(whyOf(row))}</p>
      ${holder !== null && button(`Open row ${holder}`, () => table.moves.openRow(holder), { class: 'link' })}
    </div>
    ${receiptsInFull(row)}
    <div key=${state} class="inline row-actions">${buttons}</div>
    ${facts(row, error !== null && !isInReason && !isLongError && errorText(error))}
    ${isLongError && block('Last error', error, [counted([...error].length, 'character')])}
    ${h(Body, { table, row })}
    ${row.headers !== null && block('Headers', row.headers)}
    ${row.properties !== null && block('Properties', row.properties)}
    ${table.place.kind === 'outbox' && h(AsSent, { key: sentKey, table, id, isBinary: row.binary })}`;
}

/**
 * @param {Detail} row
 * @param {import('./html.js').Content} lastError
 */
function facts(row, lastError) {
  return factList({
    Destination: destinationLabel(row),
    'Ordering key': name(row.ordering_key),
    'Message id': name(row.message_id),
    Inserted: moment(row.inserted_at),
    'Deliver at': moment(row.deliver_at),
    Deadline: moment(row.expires_at, hasExpired(row) ? PAST_DEADLINE : undefined),
    'Last updated': moment(row.delivered_at, 'At its delivery, or by a later update of the row'),
    // A skip sets both times, though no worker has processed the row.
    Processed: row.state === 'processed' && moment(row.processed_at),
    Died: moment(row.dead_at),
    Discarded: moment(row.discarded_at),
    Skipped: moment(row.skipped_at),
    Attempts: count(row.attempts),
    'Next attempt': moment(row.next_attempt_at),
    'Last error': lastError,
  });
}

/**
 * In the reader's zone, and also as logs have it.
 * @param {string | null | undefined} timestamp
 * @param {string} [remark]
 */
function moment(timestamp, remark) {
  return timestamp && html`
    <span class="moment">${time(timestamp)} <span class="hint">${timestamp}</span></span>
    ${remark && html`<span class="hint">${remark}</span>`}`;
}
