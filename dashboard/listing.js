// Reads the page of rows that the address asks for.

import { listKey } from './address.js';
import { isAboutDelivery } from './delivery-filters.js';
import { filterMistake, pagesMistake } from './input.js';
import { ApiError } from './request.js';
import { stateNames } from './states.js';
import { LIST_INTERVAL_MS } from './table.js';

/** @import { Row, RowPage } from './api.js' */

export const PAGE_ROWS = 25;
// A search that looked at more is not repeated unasked.
const CHEAP_SEARCH_ROWS = 10_000;

export class Listing {
  /** @type {Row[]} While another list is read they are the last one's, so that the page does not jump. */
  rows = [];
  #owner;
  #table;

  /**
   * @param {import('./address.js').Addressed} owner
   * @param {import('./table.js').Table} table
   */
  constructor(owner, table) {
    this.#owner = owner;
    this.#table = table;
    /** @type {import('./feed.js').Feed<RowPage | null>} */
    this.feed = table.feed(owner, (signal) => this.#read(signal), {
      intervalMs: () => (this.isCostly ? null : LIST_INTERVAL_MS),
      onAnswer: (answer) => this.#take(answer),
    });
  }

  get #address() {
    return this.#owner.props.address;
  }

  get #isLookup() {
    const { filter, search } = this.#address;
    return search !== '' || filter.ordering_key !== undefined;
  }

  get impliedState() {
    if (isAboutDelivery(this.#address.filter)) return 'delivered';
    // Whoever names a key or a message wants its history, finished rows too.
    return this.#isLookup ? 'any' : undefined;
  }

  /** What is wrong with the address, so that there is nothing to ask for. */
  get mistake() {
    const { filter, pages } = this.#address;
    return filterMistake(filter, stateNames(this.#table.states)) ?? pagesMistake(pages);
  }

  /** @returns {boolean} Until a search has answered, its cost is unknown. */
  get isCostly() {
    const page = this.feed.value;
    if (page) return (page.searched?.rows ?? 0) > CHEAP_SEARCH_ROWS;
    return !this.mistake && this.#isLookup;
  }

  /** Whether it has finished rows. Then it is the latest that people look for. */
  get isHistory() {
    const state = this.#address.filter.state ?? this.impliedState ?? '';
    return state === 'any' || state in this.#table.states.finished;
  }

  /**
   * Asking for the list that is on show reads it again.
   * @param {{filter?: import('./api.js').Filter, search?: string}} wanted
   */
  show(wanted) {
    const isOnShow = listKey({ ...this.#address, filter: {}, search: '', pages: [], ...wanted }) === listKey(this.#address);
    if (isOnShow) this.feed.restart();
    else this.#table.moves.showList(wanted);
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    if (this.mistake) return null;
    const { filter, search, pages } = this.#address;
    const state = filter.state ?? this.impliedState;
    const after = pages.at(-1);
    const query = {
      ...filter,
      ...(state && { state }),
      ...(search && { search }),
      ...(after && { after }),
      ...(this.isHistory && { newest_first: 'true' }),
      limit: String(PAGE_ROWS),
    };
    return this.#table.api.rows(query, signal);
  }

  /** @param {RowPage | ApiError | null} answer */
  #take(answer) {
    this.rows = this.feed.value?.rows ?? [];
    if (!answer || answer instanceof ApiError) return;
    if (answer.rows.length === 0 && !answer.searched && this.#address.pages.length > 0) this.#table.moves.dropPage();
  }
}
