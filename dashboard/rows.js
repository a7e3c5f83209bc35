// The row list. Its filter is kept in the URL, so that a view can be passed on.

import { ApiError, orError } from './api.js';
import { button, byId, byIdAs, destinationLabel, element, onSubmit, showNote, stateBadge, update } from './dom.js';
import { count, duration, fieldToName, nameToField } from './format.js';

/**
 * @import { Filter, OutboxApi, Row } from './api.js'
 * @import { Actions } from './actions.js'
 */

const PAGE_ROWS = 25;

/**
 * @param {OutboxApi} api
 * @param {Actions} actions
 * @param {(id: string) => void} openRow
 */
export function rowsView(api, actions, openRow) {
  const fields = [...byId('filter').querySelectorAll('input'), ...byId('filter').querySelectorAll('select')];
  const control = (/** @type {string} */ id) => byIdAs(id, HTMLButtonElement);
  /** @type {Filter} */
  let filter = {};
  /** @type {string[]} The last id of each page before this one. */
  let pageEnds = [];
  /** @type {string | undefined} This page's last id, if another page follows. */
  let nextAfter;
  let latestRequest = 0;

  /** @param {Row} row */
  function line(row) {
    const open = () => openRow(row.id_text);
    const node = element(
      'tr',
      { 'data-key': row.id_text },
      element('td', {}, button({ class: 'link', 'aria-label': `Open row ${row.id_text}` }, open, row.id_text)),
      element('td', {}, stateBadge(row.state)),
      element('td', { class: 'destination' }, destinationLabel(row)),
      element('td', { class: 'cause' }, element('span', { class: 'clamped' }, row.why)),
      element('td', { class: 'number', 'data-label': 'Attempts' }, count(row.attempts)),
      element('td', { class: 'number', 'data-label': 'Age' }, row.age_seconds === null ? '–' : duration(row.age_seconds)),
    );
    node.addEventListener('click', ({ target }) => {
      if (!(target instanceof HTMLButtonElement) && getSelection()?.isCollapsed) open();
    });
    return node;
  }

  /** @param {boolean} [isNewQuery] If so, the rows on show are no answer to it. */
  async function refresh(isNewQuery = false) {
    const request = ++latestRequest;
    const after = pageEnds.at(-1);
    const page = await orError(api.rows({ ...filter, limit: String(PAGE_ROWS), ...(after ? { after } : {}) }));
    if (request !== latestRequest) return;
    byId('rows-table').classList.toggle('stale', page instanceof ApiError);
    if (page instanceof ApiError) {
      if (isNewQuery) showPage([], false);
      showNote('rows-note', `Cannot list the rows: ${page.message}.`, true);
    } else if (page.rows.length === 0 && after) {
      pageEnds.pop();
      await refresh(true);
    } else {
      showPage(page.rows, page.has_more);
      const whyEmpty = Object.keys(filter).length > 0 ? 'No row matches.' : 'No row is waiting.';
      showNote('rows-note', page.rows.length === 0 ? whyEmpty : '');
    }
  }

  /**
   * @param {Row[]} rows
   * @param {boolean} hasMore
   */
  function showPage(rows, hasMore) {
    nextAfter = hasMore ? rows.at(-1)?.id_text : undefined;
    byId('rows-table').hidden = rows.length === 0;
    update(byId('rows-body'), ...rows.map(line));
    update(byId('page-number'), `Page ${pageEnds.length + 1}`);
    control('previous-page').disabled = pageEnds.length === 0;
    control('next-page').disabled = !hasMore;
    // The API changes rows in bulk only within one state.
    const { state } = filter;
    byId('bulk-hint').hidden = Boolean(state);
    control('replay-all').disabled = !state || rows.length === 0;
    control('discard-all').disabled = !state || rows.length === 0 || state === 'delivered' || state === 'discarded';
  }

  /** @param {Record<string, string | undefined>} wanted */
  function setFilter(wanted) {
    const url = new URL(location.href);
    filter = {};
    pageEnds = [];
    for (const field of fields) {
      const value = wanted[field.name];
      field.value = nameToField(value);
      url.searchParams.delete(field.name);
      if (value === undefined) continue;
      filter[field.name] = value;
      url.searchParams.set(field.name, value);
    }
    history.replaceState(null, '', url);
  }

  /** @param {Record<string, string | undefined>} wanted */
  function applyFilter(wanted) {
    setFilter(wanted);
    return refresh(true);
  }

  /** @param {Filter} wanted */
  async function show(wanted) {
    await applyFilter(wanted);
    byId('rows-title').focus({ preventScroll: true });
    byId('rows').scrollIntoView();
  }

  for (const field of fields) {
    field.addEventListener('change', () => applyFilter({ ...filter, [field.name]: fieldToName(field.value) }));
  }
  onSubmit('open-row', () => openRow(byIdAs('row-id', HTMLInputElement).value));
  control('clear-filter').addEventListener('click', () => applyFilter({}));
  control('replay-all').addEventListener('click', () => actions.replayMatching(filter));
  control('discard-all').addEventListener('click', () => actions.discardMatching(filter));
  control('previous-page').addEventListener('click', () => {
    pageEnds.pop();
    refresh(true);
  });
  control('next-page').addEventListener('click', () => {
    if (nextAfter && nextAfter !== pageEnds.at(-1)) pageEnds.push(nextAfter);
    refresh(true);
  });
  setFilter(Object.fromEntries(new URLSearchParams(location.search)));
  showPage([], false);

  return { refresh, show };
}
