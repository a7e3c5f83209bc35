// What the page shows, kept in its address. Only this module touches the location and the history.

import { DELIVERY_FILTERS } from './delivery-filters.js';

/**
 * @import { Filter } from './api.js'
 * @import { Owner } from './view.js'
 * @typedef {{kind: 'outbox' | 'inbox', name: string}} Place An inbox's name is its queue.
 * @typedef {object} Address
 * @property {Place | null} place
 * @property {Filter} filter
 * @property {string} search
 * @property {string[]} pages Where each page after the first starts, up to the one on show.
 * @property {string | null} row
 * @typedef {Owner & {props: {address: Address}}} Addressed
 */

const KINDS = /** @type {const} */ (['outbox', 'inbox']);
const FILTERS = ['state', 'exchange', 'routing_key', 'ordering_key', 'error', 'exact_error', 'older_than', ...DELIVERY_FILTERS];
const TOKEN_FRAGMENT = '#token=';
/** @type {Address} */
const HOME = { place: null, filter: {}, search: '', pages: [], row: null };

const changes = new EventTarget();
let address = fromLocation();
let isGoingBack = false;

/**
 * For the app alone, which hands it down. A view that read it here could take another page's address for its own.
 * @returns {Readonly<Address>}
 */
export const currentAddress = () => address;

/**
 * Equal for two addresses that show the same list of one place.
 * @param {Address} shown
 */
export const listKey = (shown) => toUrl({ ...shown, place: null, row: null });

/** @param {Address} shown */
export const isHome = (shown) => toUrl(shown) === toUrl(HOME);

/** @param {Place | null} place Null for the first page. */
export const urlOf = (place) => toUrl({ ...HOME, place });

/** @type {(a: Place | null, b: Place | null) => boolean} */
export const isSamePlace = (a, b) => a?.kind === b?.kind && a?.name === b?.name;

/**
 * @param {Owner} owner
 * @param {() => unknown} listener
 */
export function onAddressChange(owner, listener) {
  owner.listen(changes, 'change', listener);
}

/**
 * Gives the token of a sign-in link. It leaves the address, so that neither Back nor a copied address gives it away.
 * @returns {string} Empty if there is none.
 */
export function takeLinkToken() {
  const url = new URL(location.href);
  if (!url.hash.startsWith(TOKEN_FRAGMENT)) return '';
  const token = url.hash.slice(TOKEN_FRAGMENT.length);
  url.hash = '';
  history.replaceState(history.state, '', url);
  return token;
}

/** @param {Place | null} place Null for the first page. */
export const visit = (place) => push({ ...HOME, place });

/**
 * Names the place that the address only implied, so that clearing a filter does not leave it.
 * @param {Place} place
 */
export const settleOn = (place) => replace({ ...address, place }, history.state);

/**
 * The moves within one place. They end with its page, since a browser still sends events to a field that it removes.
 * @param {AbortSignal} life
 */
export function movesWithin(life) {
  /** @type {<Values extends unknown[]>(move: (...values: Values) => void) => (...values: Values) => void} */
  const whileAlive = (move) => (...values) => {
    if (!life.aborted) move(...values);
  };
  return {
    showList: whileAlive(showList),
    nextPage: whileAlive(nextPage),
    previousPage: whileAlive(previousPage),
    dropPage: whileAlive(dropPage),
    openRow: whileAlive(openRow),
    closeRow: whileAlive(closeRow),
  };
}

/**
 * Starts a new list. Nothing of the last one is kept, since it could hide what is looked for.
 * @param {{filter?: Filter, search?: string}} wanted
 */
function showList(wanted) {
  push({ ...HOME, place: address.place, ...wanted });
}

/** @param {string} after */
function nextPage(after) {
  push({ ...address, pages: [...address.pages, after] });
}

function previousPage() {
  push({ ...address, pages: address.pages.slice(0, -1) });
}

/** For a page that has become empty, and so is nothing to come back to. */
function dropPage() {
  replace({ ...address, pages: address.pages.slice(0, -1) }, null);
}

/** @param {string} row */
function openRow(row) {
  // A row that came with the address has no list behind it in the history.
  const hasListBehind = address.row === null || stepsFromList() > 0;
  push({ ...address, row }, hasListBehind ? { stepsFromList: stepsFromList() + 1 } : null);
}

function closeRow() {
  if (address.row === null || isGoingBack) return;
  isGoingBack = stepsFromList() > 0;
  if (isGoingBack) history.go(-stepsFromList());
  else replace({ ...address, row: null }, null);
}

/** @returns {number} */
function stepsFromList() {
  return history.state?.stepsFromList ?? 0;
}

/**
 * @param {Address} wanted
 * @param {object | null} [state]
 */
function push(wanted, state = null) {
  if (toUrl(wanted) === toUrl(address)) return;
  history.pushState(state, '', toUrl(wanted));
  follow();
}

/**
 * @param {Address} wanted
 * @param {object | null} state
 */
function replace(wanted, state) {
  history.replaceState(state, '', toUrl(wanted));
  follow();
}

function follow() {
  address = fromLocation();
  isGoingBack = false;
  changes.dispatchEvent(new Event('change'));
}

/** @returns {Address} */
function fromLocation() {
  const query = new URLSearchParams(location.search);
  const kind = KINDS.find((candidate) => query.has(candidate));
  const filters = FILTERS.filter((name) => query.has(name));
  return {
    place: kind ? { kind, name: query.get(kind) ?? '' } : null,
    filter: Object.fromEntries(filters.map((name) => [name, query.get(name) ?? ''])),
    search: query.get('search') ?? '',
    pages: query.getAll('after'),
    row: query.get('row') || null,
  };
}

/** @param {Address} wanted */
function toUrl({ place, filter, search, pages, row }) {
  const query = new URLSearchParams();
  if (place) query.set(place.kind, place.name);
  for (const name of FILTERS) if (filter[name] !== undefined) query.set(name, filter[name]);
  if (search) query.set('search', search);
  for (const after of pages) query.append('after', after);
  if (row !== null) query.set('row', row);
  return String(query) ? `?${query}` : './';
}

addEventListener('popstate', follow);
