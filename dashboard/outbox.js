// What is particular to an outbox's page.

import { outboxApi } from './api.js';
import { throughputView } from './backlog.js';
import { byId, update } from './dom.js';
import { outboxEntry } from './entries.js';
import { outboxActions } from './outbox-actions.js';
import { outboxDetail } from './outbox-detail.js';
import { OUTBOX_STATES } from './states.js';
import { tableView } from './table.js';

/**
 * @import { Outbox, Status } from './api.js'
 * @import { Light } from './verdict.js'
 */

/**
 * @param {string} name
 * @param {AbortSignal} signal Aborts when the page is left.
 * @param {() => void} redraw
 * @returns {import('./main.js').Page}
 */
export function outboxPage(name, signal, redraw) {
  const api = outboxApi(name, signal);
  const actions = outboxActions(api, () => void table.reload());
  const table = tableView(
    {
      api,
      states: OUTBOX_STATES,
      cures: actions.cures,
      describer: outboxDetail(api, actions),
      removalNote: 'It may have been delivered and removed, since this outbox does not keep delivered rows.',
      oldestSeconds: (status) => status.oldest_pending_seconds,
      // Unsent rows change all the time.
      listedFigures: ({ dead, resend, held, paused }) => [dead, resend, held, paused],
      onReading(status) {
        const report = status?.leader_report;
        showThroughput(report ? { by: status.leader, total: report.delivered, at: report.at } : null);
      },
    },
    signal,
    redraw,
  );
  const showThroughput = throughputView('Delivered');
  const pause = byId('pause');
  let isPaused = false;

  pause.addEventListener('click', () => (isPaused ? actions.resume() : actions.pause()), { signal });
  signal.addEventListener('abort', () => (pause.hidden = true));

  return {
    show(overview) {
      const listed = overview.outboxes.find((outbox) => outbox.name === name);
      if (!listed) return;
      const own = table.freshen(listed);
      table.showHealth(overview, outboxEntry(own, overview.topology_gaps), connections(own, table.status()), own.error === null);
      if (!own.status) return;
      isPaused = own.status.paused;
      update(pause, isPaused ? 'Resume' : 'Pause');
      pause.classList.toggle('primary', isPaused);
      pause.hidden = false;
    },
    showUnreachable: table.showUnreachable,
  };
}

/**
 * @param {Outbox} own
 * @param {Status | null} status
 * @returns {Record<string, Light>}
 */
function connections(own, status) {
  // It is the leader's connection that moves rows.
  const { broker_up, broker_blocked } = own.status?.leader_report ?? own;
  /** @type {Light} */
  const leader = status?.leader ? ['good', own.leads ? 'This instance' : status.leader] : ['bad', 'None'];
  return {
    Database: own.error === null && own.database_up ? ['good', 'Connected'] : ['bad', 'Not usable'],
    Broker: broker_up && !broker_blocked ? ['good', 'Connected'] : ['bad', broker_up ? 'Blocking' : 'Unreachable'],
    Leader: status ? leader : ['unknown', 'Unknown'],
  };
}
