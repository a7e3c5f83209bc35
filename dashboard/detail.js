// One row in full, with why it waits and what can be done about it.

import { ApiError, orError } from './api.js';
import { button, byId, byIdAs, destinationLabel, element, showNote, stateBadge, update } from './dom.js';
import { count, counted, duration, instant, spacedBytes } from './format.js';

/**
 * @import { Detail, OutboxApi } from './api.js'
 * @import { Actions } from './actions.js'
 */

/**
 * @param {OutboxApi} api
 * @param {Actions} actions
 */
export function detailView(api, actions) {
  const dialog = byIdAs('detail', HTMLDialogElement);
  let shownId = '';

  /** @param {string} id */
  function open(id) {
    shownId = id;
    update(byId('detail-title'), `Row ${id}`);
    update(byId('detail-body'));
    showNote('detail-note', 'Loading…');
    if (dialog.open) byId('close-detail').focus();
    else dialog.showModal();
    refresh();
  }

  async function refresh() {
    if (!dialog.open) return;
    const id = shownId;
    const row = await orError(api.row(id));
    if (id !== shownId) return;
    byId('detail-body').classList.toggle('stale', row instanceof ApiError);
    if (row instanceof ApiError) return showNote('detail-note', `Cannot read the row: ${row.message}.`, true);
    showNote('detail-note', '');
    update(byId('detail-body'), reason(row), cures(row), facts(row), ...content(row));
  }

  /** @param {Detail} row */
  function reason({ state, why, held_by }) {
    return element(
      'div',
      { class: `reason ${state}`, 'data-key': held_by ?? '' },
      stateBadge(state),
      element('p', {}, why),
      held_by !== null && button({ class: 'link' }, () => open(held_by), `Open row ${held_by}`),
    );
  }

  /** @param {Detail} row */
  function cures(row) {
    // The outcome is told on the page, which this dialog covers.
    const leaveFor = (/** @type {(row: Detail) => unknown} */ action) => () => {
      dialog.close();
      action(row);
    };
    const isSettled = row.state === 'delivered' || row.state === 'discarded';
    // Only a question keeps these from going out twice, early, or against an earlier decision.
    const asksFirst = isSettled || row.state === 'scheduled';
    // A held row's cure lies with the row that holds it.
    const emphasis = row.state === 'held' ? '' : 'primary';
    return element(
      'div',
      { class: 'inline', 'data-key': JSON.stringify([row.state, row.exchange, row.routing_key]) },
      !asksFirst && button({ class: emphasis }, leaveFor(actions.replayNow), 'Replay'),
      button({}, leaveFor(actions.replayRow), asksFirst ? 'Replay…' : 'Change destination…'),
      !isSettled && button({ class: 'danger' }, leaveFor(actions.discardRow), 'Discard…'),
    );
  }

  byId('close-detail').addEventListener('click', () => dialog.close());
  dialog.addEventListener('pointerdown', ({ clientX }) => {
    if (clientX < dialog.getBoundingClientRect().left) dialog.close();
  });

  return { open, refresh };
}

/** @param {Detail} row */
function facts(row) {
  const name = (/** @type {string | null} */ text) => text && element('span', { class: 'name' }, text);
  const entries = Object.entries({
    Destination: destinationLabel(row),
    'Ordering key': name(row.ordering_key),
    'Message id': name(row.message_id),
    Inserted: row.inserted_at && `${instant(row.inserted_at)} (${duration(row.age_seconds ?? 0)} ago)`,
    'Deliver at': row.deliver_at && instant(row.deliver_at),
    Attempts: count(row.attempts),
    'Next attempt': row.next_attempt_at && instant(row.next_attempt_at),
    'Last error': row.last_error !== null && !row.why.includes(row.last_error) && row.last_error,
  });
  const pairs = entries.flatMap(([label, value]) => (value ? [element('dt', {}, label), element('dd', {}, value)] : []));
  return element('dl', { class: 'facts' }, ...pairs);
}

/**
 * Shown as stored: reformatting JSON would round large numbers and hide what is wrong with it.
 * @param {Detail} row
 */
function content(row) {
  const remarks = [counted(row.body_bytes, 'byte'), row.content_hex && 'binary, in hex', row.truncated && 'only the start is shown'];
  const parts = [
    { title: 'Body', remark: remarks.filter(Boolean).join('; '), text: row.content ?? spacedBytes(row.content_hex ?? '') },
    { title: 'Headers', remark: '', text: row.headers },
    { title: 'Properties', remark: '', text: row.properties },
  ];
  return parts
    .filter(({ text }) => text !== null)
    .map(({ title, remark, text }) =>
      element('section', { 'aria-label': title }, element('h3', {}, title, element('span', { class: 'hint' }, remark)), element('pre', { tabindex: '0' }, text)),
    );
}
