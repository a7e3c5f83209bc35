// Decides what is wrong with an outbox.

import {
  deadRows, explained, finding, ranked, refusal, retrying, serverTroubles, slow, SLOW_SECONDS, stall, unread,
} from './findings.js';
import { counted, sentence } from './format.js';
import { receiptTroubles } from './receipt-findings.js';

/**
 * @import { BrokerState, Gap, Outbox, Summary, Unwritable } from './api.js'
 * @import { Finding } from './findings.js'
 */

/**
 * @param {Outbox} outbox
 * @param {Gap[]} gaps
 */
export function outboxFindings(outbox, gaps) {
  const { status, error } = outbox;
  const troubles = error === null && status
    ? [...connectionTroubles(outbox, status.leader_report), ...rowTroubles(outbox, status), ...receiptTroubles(status)]
    : [unread('outbox', error)];
  return ranked([...troubles, ...serverTroubles(outbox, gaps)], 'Rows are delivered as they come due.');
}

/**
 * @param {Outbox} own
 * @param {BrokerState | null} leader
 * @returns {Generator<Finding>}
 */
function* connectionTroubles(own, leader) {
  if (!leader) return yield* whyNoLeader(own);
  if (leader.broker_refused) {
    yield refusal(leader.broker_error);
  } else if (!leader.broker_up) {
    const advice = 'Rows wait in the table, and are sent once it is back.';
    yield explained('no broker', 'The leader cannot reach the broker', leader.broker_error, advice);
  } else if (leader.broker_blocked) {
    const advice = 'It is short of memory or disk. Rows wait until its alarm clears.';
    yield finding('blocked', 'The broker blocks publishers', advice);
  }
  if (!own.database_up || own.database_error) {
    const advice = 'It can read the outbox, but not relay from it.';
    yield explained('degraded', 'This instance cannot use the database', own.database_error, advice);
  }
  if (!own.leads && !own.broker_up && leader.broker_up) {
    const title = own.broker_refused ? "The broker refuses this standby's login" : 'This standby cannot reach the broker';
    yield explained('degraded', title, own.broker_error, 'It could not take over from the leader.');
  }
}

/**
 * This instance is running, so what keeps it from leading is the likely cause.
 * @param {Outbox} own
 * @returns {Generator<Finding>}
 */
function* whyNoLeader({ database_error, broker_error, broker_refused }) {
  if (database_error) {
    yield explained('down', 'The database cannot be used', database_error, 'No relay is leading, so nothing is sent.');
  } else {
    const advice = 'Nothing is sent until an instance takes the lease. If this lasts, read their logs.';
    yield finding('no leader', 'No relay is leading', advice);
  }
  if (broker_refused) {
    yield refusal(broker_error);
  } else if (broker_error) {
    yield explained('no broker', 'This instance cannot reach the broker', broker_error, 'It keeps trying.');
  }
}

/**
 * @param {Outbox} own
 * @param {Summary} status
 * @returns {Generator<Finding>}
 */
function* rowTroubles({ dead_failure, retry_failure }, status) {
  const { stalled, unwritable, dead, paused, resend, oldest_pending_seconds: oldest } = status;
  if (stalled) yield stall('Delivery is stalled', stalled);
  if (unwritable) yield unwritableRows(unwritable);
  if (dead > 0) yield deadRows(status, 'replay them, or discard them', dead_failure);
  if (paused) yield finding('paused', 'Publishing is paused', 'Rows wait in the table until it is resumed.');
  if (resend > 0) yield retrying(resend, retry_failure);
  if (oldest > SLOW_SECONDS) yield slow(oldest);
}

/** @param {Unwritable} unwritable */
function unwritableRows({ ids: [first], rows, cause }) {
  const some = counted(rows, 'row');
  if (first === undefined) return finding('unwritable', `The relay cannot take ${some} from a source`, sentence(cause), cause);
  return finding('unwritable', `The relay cannot change ${some}`, `The first has id ${first}. ${sentence(cause)}`, cause);
}
