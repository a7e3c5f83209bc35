// Changes rows of any table, and only those that were shown or counted.

import { Counting } from './counting.js';
import { filterFacts } from './filter-facts.js';
import { capitalized, counted } from './format.js';
import { h, html } from './html.js';
import { factList } from './parts.js';
import { Question } from './question.js';

/**
 * @import { Detail, Filter } from './api.js'
 * @import { Content } from './html.js'
 * @import { Table } from './table.js'
 * @typedef {object} Action
 * @property {string} route
 * @property {string} [verb] If it is not the route's name.
 * @property {(subject: string) => string} [title] If the verb and the rows do not say it all.
 * @property {string} past The verb that tells its outcome.
 * @property {string} effect
 * @property {boolean} [isDangerous]
 * @property {object} [fields] What both its count and its change are sent with.
 * @property {Content} [more] What else the question shows or asks.
 * @property {(typed: FormData) => object} [typedFields]
 * @typedef {object} BulkAction An action on all rows that match a filter.
 * @property {string} [lineLabel] On a Failures line. One without is rare, and shows only below a list that it suits.
 * @property {string} listLabel Below the list.
 * @property {boolean} [isDangerous]
 * @property {(filter: Filter) => boolean} suits
 * @property {(filter: Filter) => unknown} run
 * @typedef {{bulk: BulkAction[], rowButtons: (row: Detail) => Content}} Actions Those of one kind of table.
 */

/**
 * @param {Table} table
 * @param {Action} action
 * @param {Detail} row
 */
export function doNow(table, action, row) {
  // The outcome is told on the page, so the row's drawer must not cover it.
  table.moves.closeRow();
  return table.changeUnasked(() => amend(table, action, asShown(row)));
}

/**
 * @param {Table} table
 * @param {Action} action
 * @param {Detail} row
 */
export function askFirst(table, action, row) {
  const deed = (/** @type {FormData} */ typed) => amend(table, action, asShown(row), typed);
  table.ask(h(Question, { ...wording(action, `row ${row.id_text}`, null), table, deed, onDone: table.moves.closeRow }));
}

/**
 * @param {Table} table
 * @param {Action} action
 * @param {Filter} filter
 */
export function countThenAsk(table, action, filter) {
  const scope = html`
    <div class="scope">${factList(filterFacts(filter))}</div>
    <p class="hint">Only the rows that were counted are changed, not those that come to match later.</p>`;

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<import('./question.js').Wording | null>}
   */
  async function count(signal) {
    const { matched, selection } = await table.api.count(action.route, { ...filter, ...action.fields }, signal);
    if (matched === 0) return null;
    return {
      ...wording(action, counted(matched, 'row'), scope),
      deed: (typed) => amend(table, action, { ...filter, selection }, typed),
      isOwn: (running) => running.selection === selection,
    };
  }

  table.ask(h(Counting, { table, subject: 'the rows', ifNone: 'No row matches.', count }));
}

/**
 * The API changes rows in bulk only within one state.
 * @param {Table} table
 * @param {string} verb
 * @param {(filter: Filter) => Action} actionFor
 * @param {{endsRows?: boolean}} [options] One that ends rows is dangerous, and is not for those that are finished.
 * @returns {BulkAction}
 */
export function bulkAction(table, verb, actionFor, { endsRows = false } = {}) {
  return {
    lineLabel: `${verb}…`,
    listLabel: `${verb} all matching…`,
    isDangerous: endsRows,
    suits: ({ state = 'any' }) => state !== 'any' && !(endsRows && state in table.states.finished),
    run: (filter) => countThenAsk(table, actionFor(filter), filter),
  };
}

/**
 * The way on for a held row lies with the row that holds it.
 * @param {Detail} row
 */
export const emphasis = ({ state }) => ({ class: state === 'held' ? '' : 'primary' });

/** @param {Detail} row */
function asShown({ id_text, version }) {
  return { ids: [id_text], if_version: version };
}

/**
 * @param {Table} table
 * @param {Action} action
 * @param {object} choice
 * @param {FormData} [typed]
 * @returns {Promise<import('./notices.js').Result>}
 */
async function amend(table, { route, past, fields, typedFields }, choice, typed) {
  const request = { ...choice, ...fields, ...(typed && typedFields?.(typed)) };
  const { matched, changed, note, replay_id: replay } = await table.api.amend(route, request);
  // A replay in the background has sent nothing yet.
  const text = `${replay ? 'Queued' : past} ${counted(changed, 'row')}.`;
  return { text, note, isWarning: changed < matched };
}

/**
 * @param {Action} action
 * @param {string} subject
 * @param {Content} scope
 */
function wording({ route, verb = capitalized(route), title, effect, isDangerous, more }, subject, scope) {
  const body = html`<p>${effect}</p>${scope}${more}`;
  return { title: title?.(subject) ?? `${verb} ${subject}?`, body, verb, isDangerous };
}
