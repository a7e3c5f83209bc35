// What is particular to an inbox's page.

import { inboxApi } from './api.js';
import { throughputView } from './backlog.js';
import { inboxEntry } from './entries.js';
import { count } from './format.js';
import { inboxActions } from './inbox-actions.js';
import { inboxDetail } from './inbox-detail.js';
import { INBOX_STATES } from './states.js';
import { tableView } from './table.js';

/**
 * @import { Inbox } from './api.js'
 * @import { Light } from './verdict.js'
 */

/**
 * @param {string} queue
 * @param {AbortSignal} signal Aborts when the page is left.
 * @param {() => void} redraw
 * @returns {import('./main.js').Page}
 */
export function inboxPage(queue, signal, redraw) {
  const api = inboxApi(queue, signal);
  const actions = inboxActions(api, () => void table.reload());
  const table = tableView(
    {
      api,
      states: INBOX_STATES,
      cures: actions.cures,
      describer: inboxDetail(api, actions),
      removalNote: 'It may have been processed and removed, since this inbox does not keep processed rows.',
      oldestSeconds: (status) => status.oldest_unprocessed_seconds,
      // Ready rows change all the time.
      listedFigures: ({ dead, retrying, held }) => [dead, retrying, held],
    },
    signal,
    redraw,
  );
  const showThroughput = throughputView('Stored by this instance');
  /** @type {Inbox | undefined} The page is drawn more often than the overview is read. */
  let charted;

  return {
    show(overview) {
      const listed = overview.inboxes.find((inbox) => inbox.queue === queue);
      if (!listed) return;
      if (listed !== charted) showThroughput({ by: null, total: listed.stored, at: performance.now() / 1000 });
      charted = listed;
      const own = table.freshen(listed);
      table.showHealth(overview, inboxEntry(own, overview.topology_gaps), connections(own), own.error === null);
    },
    showUnreachable: table.showUnreachable,
  };
}

/**
 * @param {Inbox} own
 * @returns {Record<string, Light>}
 */
function connections({ error, database_up, subscribed, status }) {
  const instances = status?.instances ?? null;
  return {
    Database: error === null && database_up ? ['good', 'Connected'] : ['bad', 'Not usable'],
    Queue: subscribed ? ['good', 'Subscribed'] : ['bad', 'Not subscribed'],
    Instances: instances === null ? ['unknown', 'Unknown'] : [instances > 0 ? 'good' : 'bad', count(instances)],
  };
}
