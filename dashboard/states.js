// The states of each kind of table's rows.

/**
 * @import { BacklogState, InboxState, Row } from './api.js'
 * @typedef {'delivered_at' | 'discarded_at' | 'processed_at' | 'skipped_at'} Ending
 */
/**
 * @template {string} Waiting
 * @typedef {object} States
 * @property {[Waiting, string][]} waiting Each with its meaning.
 * @property {Record<string, Ending>} finished Each with the field that says since when.
 */

/** @type {States<BacklogState>} */
export const OUTBOX_STATES = {
  waiting: [
    ['unsent', 'Not yet confirmed'],
    ['returned', 'Reached no queue'],
    ['held', 'Behind an earlier row'],
    ['scheduled', 'Not due yet'],
    ['dead', 'Given up on'],
  ],
  finished: { discarded: 'discarded_at', delivered: 'delivered_at' },
};

/** @type {States<InboxState>} */
export const INBOX_STATES = {
  waiting: [
    ['ready', 'Waiting for a worker'],
    ['retrying', 'Will be tried again'],
    ['held', 'Behind an earlier row'],
    ['dead', 'Given up on'],
  ],
  finished: { skipped: 'skipped_at', processed: 'processed_at' },
};

/**
 * @template {string} Waiting
 * @param {States<Waiting>} states
 * @param {Record<NoInfer<Waiting>, number>} counts
 */
export const backlogOf = ({ waiting }, counts) => waiting.reduce((sum, [state]) => sum + counts[state], 0);

/**
 * @param {States<string>} states
 * @param {Row} row
 */
export function finishedAt({ finished }, row) {
  const field = finished[row.state];
  return field ? row[field] : null;
}

/** @param {States<string>} states */
export const stateNames = ({ waiting, finished }) => [...waiting.map(([state]) => state), ...Object.keys(finished)];
