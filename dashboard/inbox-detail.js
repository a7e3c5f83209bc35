// An inbox's row in full, with why it waits and what can be done about it.

import { button } from './dom.js';
import { emphasis, rowParts } from './row-parts.js';
import { INBOX_STATES } from './states.js';

/** @import { Detail, TableApi } from './api.js' */

/**
 * A placeholder holds the key of a message in the dead-letter queue. It has nothing for a worker, so a retry leaves it alone.
 * @param {Detail} row
 */
const isPlaceholder = ({ last_error, body_bytes }) => body_bytes === 0 && Boolean(last_error?.startsWith('dead-lettered: '));

/**
 * @param {TableApi} api
 * @param {import('./inbox-actions.js').InboxActions} actions
 * @returns {import('./detail.js').Describer<Detail>}
 */
export function inboxDetail(api, actions) {
  /** @type {Detail} Buttons outlive a refresh, and must act on the version that is on show. */
  let shown;
  return {
    read: api.row,
    parts(row) {
      shown = row;
      const canRetry = !isPlaceholder(row);
      // Only a question keeps these from taking effect twice, or against an earlier decision.
      if (row.state in INBOX_STATES.finished) return rowParts(row, canRetry && button({}, () => actions.retryRow(shown), 'Retry…'));
      return rowParts(
        row,
        canRetry && row.state !== 'ready' && button({ class: emphasis(row) }, () => actions.retryNow(shown), 'Retry'),
        button({ class: 'danger' }, () => actions.skipRow(shown), 'Skip…'),
      );
    },
  };
}
