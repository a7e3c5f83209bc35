// Filters and other choices, in words.

import { capitalized } from './format.js';
import { html } from './html.js';
import { nameToField } from './input.js';
import { isInstant, MOMENT_FILTERS } from './moment.js';
import { errorText, time } from './parts.js';

/** @type {Record<string, string>} */
const LABELS = {
  awaiting: 'Awaiting receipt from',
  error: 'Error contains',
  exact_error: 'Error is exactly',
  ids: 'Row ids',
  rate: 'Rows a second',
  set_exchange: 'To exchange',
  set_routing_key: 'To routing key',
  unrepaired: 'Unrepaired at',
};

/** @param {string} name */
export const filterLabel = (name) => LABELS[name] ?? capitalized(name.replaceAll('_', ' '));

/**
 * @param {import('./api.js').Filter} filter
 * @returns {Record<string, import('./html.js').Content>} By label.
 */
export function filterFacts(filter) {
  return Object.fromEntries(Object.entries(filter).map(([name, value]) => [filterLabel(name), filterValue(name, value)]));
}

/**
 * @param {string} name
 * @param {string} value
 */
export function filterValue(name, value) {
  if (MOMENT_FILTERS.includes(name)) return isInstant(value) ? time(value) : `${value} ago`;
  if (name !== 'exact_error') return html`<span class="name">${errorText(nameToField(value))}</span>`;
  return value ? html`<span class="name">${errorText(value)}</span>` : html`<span>No cause was recorded</span>`;
}
