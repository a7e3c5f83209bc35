// What people type, into a field or into the address.

import { isAboutDelivery } from './delivery-filters.js';
import { exampleTime, isInstant, MOMENT_FILTERS } from './moment.js';

const AGE_UNITS = [
  'nanos|nsec|ns|usec|us|µs|millis|msec|ms',
  'seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h',
  'days?|d|weeks?|wks?|w|months?|M|years?|yrs?|y',
].join('|');
const AGE = new RegExp(String.raw`^(0|(\d+(\.\d+)?\s*(${AGE_UNITS})\s*)+)$`);

/**
 * A field is trimmed, and an empty one means "not given". So such names are put in quotes, as in a shell.
 * @param {string} name
 */
const needsQuotes = (name) => name === '' || name !== name.trim();

/** @param {string | undefined} name */
export function nameToField(name) {
  if (name === undefined) return '';
  return needsQuotes(name) ? `"${name}"` : name;
}

/** @param {string} typed */
export function fieldToName(typed) {
  const text = typed.trim();
  const quoted = /^"(.*)"$/s.exec(text)?.[1];
  return quoted !== undefined && needsQuotes(quoted) ? quoted : text || undefined;
}

/** @param {string} text */
function isRowId(text) {
  return /^-?\d+$/.test(text) && BigInt.asIntN(64, BigInt(text)) === BigInt(text);
}

/** @param {string} id */
export function rowMistake(id) {
  return isRowId(id) ? null : `“${id}” is not a row id. To find a message id or an ordering key, use the search box.`;
}

/**
 * @param {import('./api.js').Filter} filter
 * @param {string[]} states Those that the table has.
 */
export function filterMistake(filter, states) {
  const { state } = filter;
  if (state !== undefined && state !== 'any' && !states.includes(state)) {
    return `There is no state “${state}” here. Choose one from the list.`;
  }
  return ageMistake(filter.older_than) ?? deliveryMistake(filter, states);
}

/** @param {string | undefined} age */
function ageMistake(age) {
  if (age === undefined || AGE.test(age.trim())) return null;
  if (/^\d+$/.test(age)) return `“Older than” needs a unit, such as ${age}s, ${age}m, ${age}h or ${age}d.`;
  return `“${age}” is not an age. Write a number and a unit, such as 30s, 15m, 2h or 7d.`;
}

/**
 * @param {import('./api.js').Filter} filter
 * @param {string[]} states
 */
function deliveryMistake(filter, states) {
  if (!isAboutDelivery(filter)) return null;
  if (!states.includes('delivered')) return 'Only an outbox has filters by delivery or receipt. Clear removes them.';
  const { state = 'any' } = filter;
  if (state !== 'any' && state !== 'delivered') {
    return 'A filter by delivery or receipt finds only delivered rows. Choose the state Delivered.';
  }
  const moments = MOMENT_FILTERS.flatMap((name) => filter[name] ?? []);
  const wrong = moments.find((moment) => !AGE.test(moment.trim()) && !isInstant(moment));
  if (wrong === undefined) return null;
  return `“${wrong}” is not a time. Write an age, such as 30m, or a date and time in your zone, such as ${exampleTime()}.`;
}

/** @param {string[]} pages */
export function pagesMistake(pages) {
  return pages.every(isRowId) ? null : 'The address names a page that does not exist. Clear goes to the first.';
}
