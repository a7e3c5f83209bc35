// Decides what is wrong beyond the broker, as an outbox's receipts tell it.

import { explained } from './findings.js';
import { count, counted, duration } from './format.js';

/**
 * @import { Receiver, Summary } from './api.js'
 * @import { Finding } from './findings.js'
 */

// A wiped broker troubles every queue at once.
const MAX_NAMED_QUEUES = 3;

/**
 * Every row is awaited for a moment, so only a long wait is trouble.
 * @param {Receiver} receiver
 * @param {Summary} status
 */
export function isOverdue({ oldest_awaited_seconds: oldest }, { receipt_timeout_seconds: timeout }) {
  return oldest > timeout;
}

/**
 * @param {Summary} status
 * @returns {Generator<Finding>}
 */
export function* receiptTroubles(status) {
  const { receivers = [], receipt_error: error } = status;
  if (error) {
    const advice = 'Until this is fixed, lost messages may go unnoticed, and repairs and replays may wait.';
    yield explained('receipts failing', 'Receipts, repairs or replays are failing', error, advice);
  }
  const unrepaired = lacking(receivers, 'unrepaired');
  if (unrepaired) {
    const advice = 'Repairs have ended. Fix the cause, then send them again or give up on them, under Receivers.';
    yield explained('unrepaired', `${unrepaired.messages} could not be repaired`, unrepaired.cause, advice);
  }
  const lost = lacking(receivers, 'lost');
  if (lost) {
    const advice = 'They left the queue without a receipt. The relay sends them again by itself.';
    yield explained('repairing', `${lost.messages} went missing`, lost.cause, advice);
  }
  // A queue's lost rows are old too, and have been told of.
  const overdue = receivers.filter((receiver) => receiver.lost + receiver.unrepaired === 0 && isOverdue(receiver, status));
  if (overdue.length > 0) {
    const cause = byQueue(overdue, (receiver) => `has owed one for ${duration(receiver.oldest_awaited_seconds)}`);
    const advice = 'See that the queue exists, and that its consumer runs, keeps up and sends receipts.';
    yield explained('overdue', 'Receipts are overdue', cause, advice);
  }
}

/**
 * It counts messages, since one row may be missing from several queues.
 * @param {Receiver[]} receivers
 * @param {'lost' | 'unrepaired'} state
 */
function lacking(receivers, state) {
  const troubled = receivers.filter((receiver) => receiver[state] > 0);
  if (troubled.length === 0) return null;
  const total = troubled.reduce((sum, receiver) => sum + receiver[state], 0);
  return { messages: counted(total, 'message'), cause: byQueue(troubled, (receiver) => `lacks ${count(receiver[state])}`) };
}

/**
 * @param {Receiver[]} receivers
 * @param {(receiver: Receiver) => string} predicate What is said of each.
 */
function byQueue(receivers, predicate) {
  const named = receivers.slice(0, MAX_NAMED_QUEUES).map((receiver) => `Queue "${receiver.queue}" ${predicate(receiver)}.`);
  const others = receivers.length - named.length;
  return [...named, ...(others > 0 ? [`And ${counted(others, 'more queue')}.`] : [])].join(' ');
}
