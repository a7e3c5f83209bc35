// What the page shows, kept in its address. Only this module touches the location and the history.

/**
 * @import { Filter } from './api.js'
 * @typedef {{kind: 'outbox' | 'inbox', name: string}} Place An inbox's name is its queue.
 * @typedef {object} View
 * @property {Place | null} place
 * @property {Filter} filter
 * @property {string} search
 * @property {string[]} pages Where each page after the first starts, up to the one on show.
 * @property {string | null} row
 */

const KINDS = /** @type {const} */ (['outbox', 'inbox']);
const FILTERS = ['state', 'exchange', 'routing_key', 'ordering_key', 'error', 'older_than'];
const TOKEN_FRAGMENT = '#token=';
/** @type {View} */
const HOME = { place: null, filter: {}, search: '', pages: [], row: null };

const changes = new EventTarget();
let view = fromAddress();
let isGoingBack = false;

/** @returns {Readonly<View>} */
export const current = () => view;

/** Equal for two views that show the same list. */
export const listKey = () => toAddress({ ...view, row: null });

/** Whether the address asks for nothing in particular. */
export const isHome = () => toAddress(view) === toAddress(HOME);

/** @param {Place | null} place Null for the first page. */
export const addressOf = (place) => toAddress({ ...HOME, place });

/** @type {(a: Place | null, b: Place | null) => boolean} */
export const isSamePlace = (a, b) => a?.kind === b?.kind && a?.name === b?.name;

/**
 * @param {() => unknown} listener
 * @param {AbortSignal} [signal]
 */
export function onChange(listener, signal) {
  changes.addEventListener('change', listener, { signal });
}

/**
 * Hands over the token of a sign-in link: the one that opened the page, and any that is pasted later.
 * It leaves the address first, so that neither Back nor a copied address gives it away.
 * @param {(token: string) => unknown} listener
 */
export function onLinkToken(listener) {
  function take() {
    const address = new URL(location.href);
    if (!address.hash.startsWith(TOKEN_FRAGMENT)) return;
    const token = address.hash.slice(TOKEN_FRAGMENT.length);
    address.hash = '';
    history.replaceState(history.state, '', address);
    if (token) listener(token);
  }
  addEventListener('hashchange', take);
  take();
}

/** @param {Place | null} place Null for the first page. */
export const visit = (place) => push({ ...HOME, place });

/**
 * Names the place that the address only implied, so that clearing a filter does not leave it.
 * @param {Place} place
 */
export const settleOn = (place) => replace({ ...view, place }, history.state);

/**
 * Starts a new list. Nothing of the last one is kept, since it could hide what is looked for.
 * @param {{filter?: Filter, search?: string}} wanted
 */
export const showList = (wanted) => push({ ...HOME, place: view.place, ...wanted });

/**
 * @param {string} name
 * @param {string | undefined} value
 */
export function setFilter(name, value) {
  const filter = { ...view.filter, [name]: value ?? '' };
  if (value === undefined) delete filter[name];
  showList({ filter, search: view.search });
}

/** @param {string} after */
export const nextPage = (after) => push({ ...view, pages: [...view.pages, after] });

export const previousPage = () => push({ ...view, pages: view.pages.slice(0, -1) });

/** For a page that has become empty, and so is nothing to come back to. */
export const dropPage = () => replace({ ...view, pages: view.pages.slice(0, -1) }, null);

/** @param {string} row */
export function openRow(row) {
  // A row that came with the address has no list behind it in the history.
  const hasListBehind = view.row === null || stepsFromList() > 0;
  push({ ...view, row }, hasListBehind ? { stepsFromList: stepsFromList() + 1 } : null);
}

export function closeRow() {
  if (view.row === null || isGoingBack) return;
  isGoingBack = stepsFromList() > 0;
  if (isGoingBack) history.go(-stepsFromList());
  else replace({ ...view, row: null }, null);
}

/** @returns {number} */
function stepsFromList() {
  return history.state?.stepsFromList ?? 0;
}

/**
 * @param {View} wanted
 * @param {object | null} [state]
 */
function push(wanted, state = null) {
  if (toAddress(wanted) === toAddress(view)) return;
  history.pushState(state, '', toAddress(wanted));
  follow();
}

/**
 * @param {View} wanted
 * @param {object | null} state
 */
function replace(wanted, state) {
  history.replaceState(state, '', toAddress(wanted));
  follow();
}

function follow() {
  view = fromAddress();
  isGoingBack = false;
  changes.dispatchEvent(new Event('change'));
}

/** @returns {View} */
function fromAddress() {
  const query = new URLSearchParams(location.search);
  const kind = KINDS.find((candidate) => query.has(candidate));
  return {
    place: kind ? { kind, name: query.get(kind) ?? '' } : null,
    filter: Object.fromEntries(FILTERS.filter((name) => query.has(name)).map((name) => [name, query.get(name) ?? ''])),
    search: query.get('search') ?? '',
    pages: query.getAll('after'),
    row: query.get('row') || null,
  };
}

/** @param {View} wanted */
function toAddress({ place, filter, search, pages, row }) {
  const query = new URLSearchParams();
  if (place) query.set(place.kind, place.name);
  for (const name of FILTERS) if (filter[name] !== undefined) query.set(name, filter[name]);
  if (search) query.set('search', search);
  for (const after of pages) query.append('after', after);
  if (row !== null) query.set('row', row);
  return String(query) ? `?${query}` : './';
}

addEventListener('popstate', follow);
