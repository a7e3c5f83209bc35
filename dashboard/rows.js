// A table's rows, a page at a time, with the search, the filter and the actions on all that match.

import { listKey } from './address.js';
import { withImpliedState } from './delivery-filters.js';
import { Draft } from './draft.js';
import { filterForm } from './filter.js';
import { counted } from './format.js';
import { html } from './html.js';
import { filterMistake } from './input.js';
import { Listing, PAGE_ROWS } from './listing.js';
import { button, note, time, VERBATIM } from './parts.js';
import { rowsTable } from './rows-table.js';
import { stateNames } from './states.js';
import { View } from './view.js';

/**
 * @import { Reach, RowPage } from './api.js'
 * @typedef {object} Props
 * @property {import('./table.js').Table} table
 * @property {import('./address.js').Address} address
 * @property {import('./actions.js').BulkAction[]} bulk
 * @property {boolean} hasReceivers
 * @property {string} removalNote Why a finished row that is not found may have been there.
 */

/** @extends {View<Props>} */
export class Rows extends View {
  #listing = new Listing(this, this.props.table);
  #draft = new Draft(this, (filter) => this.#listing.show({ filter, search: this.props.address.search }));
  /** @type {string | null} What has been typed into the search box since the list was asked for. */
  #typedSearch = null;

  /** @param {Props} before */
  componentDidUpdate(before) {
    if (listKey(before.address) === listKey(this.props.address)) return;
    this.#typeSearch(null);
    this.#listing.feed.reset();
  }

  /** @param {string | null} text */
  #typeSearch(text) {
    this.#typedSearch = text;
    this.redraw();
  }

  #clear = () => {
    this.#typeSearch(null);
    this.#draft.drop();
    this.#listing.show({});
  };

  #searchForm() {
    const text = this.#typedSearch ?? this.props.address.search;
    const type = (/** @type {import('./filter.js').FieldEvent} */ event) => this.#typeSearch(event.currentTarget.value);
    const submit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#listing.show({ search: text.trim() });
    };
    return html`
      <form id="search-form" class="inline search" role="search" onSubmit=${submit}>
        <input id="search" type="search" value=${text} onInput=${type} autocomplete="off" ...${VERBATIM}
          aria-label="Message id, ordering key or row id" placeholder="Message id, key or row id" />
        <button>Search</button>
      </form>`;
  }

  /** They follow what is typed, since the click that leaves a field may be meant for one of them. */
  #bulkButtons() {
    const { table, address, bulk } = this.props;
    const filter = withImpliedState(this.#draft.filter);
    const isUsable = !address.search && !filterMistake(filter, stateNames(table.states));
    const offered = bulk.filter(({ lineLabel, suits }) => lineLabel || suits(filter));
    const buttons = offered.map(({ listLabel, isDangerous, suits, run }) => {
      const start = () => {
        this.#draft.leaveField();
        run(filter);
      };
      return button(listLabel, start, { class: isDangerous ? 'danger' : '', disabled: !isUsable || !suits(filter) });
    });
    const needsState = (filter.state ?? 'any') === 'any' && 'Choose a state first.';
    const hint = address.search ? 'Not for a search. Open a row to act on it.' : needsState;
    return html`
      <div class="inline">
        <div id="bulk-actions" class="inline">${buttons}</div>
        <span id="bulk-hint" class="hint">${bulk.length > 0 && hint}</span>
      </div>`;
  }

  #pager() {
    const { table, address } = this.props;
    const { value: page, isReading } = this.#listing.feed;
    const isCutShort = page?.searched && page.has_more && page.rows.length < PAGE_ROWS;
    const next = () => page?.next_after && table.moves.nextPage(page.next_after);
    // While a page loads the button stays enabled, so that it keeps the focus.
    const isLast = page ? page.next_after === null : !isReading;
    return html`
      <nav class="inline" aria-label="Pages">
        ${button('Previous', table.moves.previousPage, { id: 'previous-page', disabled: address.pages.length === 0 })}
        <span id="page-number" class="hint">Page ${address.pages.length + 1}</span>
        ${button(isCutShort ? 'Search further' : 'Next', next, { id: 'next-page', disabled: isLast })}
      </nav>`;
  }

  /** @param {RowPage} page */
  #whyEmpty({ has_more, may_be_removed }) {
    const { filter, search, pages } = this.props.address;
    if (has_more) return 'No match so far. Older rows have not been searched yet.';
    if (!search && Object.keys(filter).length === 0) return 'No row is waiting.';
    const text = pages.length > 0 ? 'No older row matches.' : 'No row matches.';
    return may_be_removed && this.#listing.isHistory ? `${text} ${this.props.removalNote}` : text;
  }

  render() {
    const { table, address, hasReceivers } = this.props;
    const { feed, rows, mistake, isCostly, impliedState } = this.#listing;
    const { value: page, error, isReading } = feed;
    const isSearching = isReading && isCostly;
    const problem = !isSearching && (mistake ?? (error && `Cannot list the rows: ${error.message}.`));
    const remark = isSearching ? 'Searching…' : page?.rows.length === 0 && this.#whyEmpty(page);
    return html`
      <section id="rows" class="card" aria-labelledby="rows-title" aria-busy=${isSearching || (isReading && !page && !error)}>
        <header><h2 id="rows-title" tabindex="-1">Rows</h2>${this.#searchForm()}</header>
        ${filterForm(this.#draft, stateNames(table.states), impliedState, hasReceivers, this.#clear)}
        <p id="search-reach" class="hint inline reach">
          ${page?.searched && reach(page.searched, address.pages.length > 0)}
          ${isCostly && (page || error) && button('Search again', () => feed.restart(), { class: 'link' })}
        </p>
        ${note('rows-note', problem, remark, 'status')}
        ${rowsTable(table, rows, error !== null)}
        <footer>${this.#bulkButtons()}${this.#pager()}</footer>
      </section>`;
  }
}

/**
 * How far a search went.
 * @param {Reach} searched
 * @param {boolean} isContinued
 */
function reach({ rows, back_to, complete, indexed }, isContinued) {
  if (indexed) return html`<span>Searched by index.</span>`;
  const amount = counted(rows, isContinued ? 'more row' : 'row');
  if (complete) return html`<span>Searched ${amount}, to the end of the table.</span>`;
  return html`<span>Searched ${amount}${back_to && html`, back to ${time(back_to)}`}.</span>`;
}
