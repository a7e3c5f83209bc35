// The filters that only an outbox's delivered rows can meet.

import { MOMENT_FILTERS } from './moment.js';

/** @import { Filter } from './api.js' */

export const RECEIPT_FILTERS = ['awaiting', 'unrepaired'];
export const DELIVERY_FILTERS = [...MOMENT_FILTERS, ...RECEIPT_FILTERS];

/** @param {Filter} filter */
export const isAboutDelivery = (filter) => DELIVERY_FILTERS.some((name) => filter[name] !== undefined);

/**
 * The queue whose missing receipts a filter asks for.
 * @param {Filter} filter
 * @returns {string | undefined}
 */
export const owingQueue = (filter) => filter.unrepaired ?? filter.awaiting;

/**
 * Such a filter needs no state beside it, so an action on its rows needs none either.
 * @param {Filter} filter
 * @returns {Filter}
 */
export function withImpliedState(filter) {
  const isOpen = (filter.state ?? 'any') === 'any';
  return isOpen && isAboutDelivery(filter) ? { ...filter, state: 'delivered' } : filter;
}
