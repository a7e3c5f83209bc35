// Decides what is wrong with an inbox.

import {
  between, causeOfSome, deadRows, explained, finding, ranked, refusal, retrying, serverTroubles, slow, SLOW_SECONDS,
  stall, unread,
} from './findings.js';
import { counted, duration } from './format.js';

/**
 * @import { Gap, Inbox, InboxStatus, Loss } from './api.js'
 * @import { Finding } from './findings.js'
 */

/**
 * @param {Inbox} inbox
 * @param {Gap[]} gaps
 */
export function inboxFindings(inbox, gaps) {
  const { status, error } = inbox;
  const troubles = error === null && status
    ? [...rowTroubles(inbox, status), ...deadLetterTroubles(inbox, status), ...workerTroubles(status)]
    : [unread('inbox', error)];
  const ifNone = 'Messages are stored as they arrive, and no row has waited long.';
  return ranked([...intakeTroubles(inbox), ...troubles, ...serverTroubles(inbox, gaps)], ifNone);
}

/**
 * What keeps messages from getting into the table.
 * @param {Inbox} inbox
 * @returns {Generator<Finding>}
 */
function* intakeTroubles(inbox) {
  const { status, error, stalled, database_up, database_error, subscribed, broker_error, broker_refused, held } = inbox;
  const advice = 'Messages stay with the broker.';
  const anyStall = stalled ?? status?.stalled;
  if (broker_refused) yield refusal(broker_error);
  // A stall names the cause of the other two.
  if (anyStall) {
    yield stall(stalled ? 'Storing is stalled' : 'Storing is stalled on an instance', anyStall);
  } else if (error !== null) {
    return;
  } else if (!database_up || database_error) {
    yield explained('down', 'The database cannot be used', database_error, advice);
  } else if (!subscribed && !broker_refused) {
    yield explained('unsubscribed', 'Not subscribed to the queue', broker_error, advice);
  }
  if (held > 0) {
    yield finding('holding', `${counted(held, 'message')} cannot be stored yet`, `${advice} The relay's log says why.`);
  }
}

/**
 * @param {Inbox} own
 * @param {InboxStatus} status
 * @returns {Generator<Finding>}
 */
function* rowTroubles({ dead_failure, retry_failure }, status) {
  if (status.lost) yield loss(status.lost);
  if (status.dead > 0) yield deadRows(status, 'retry them, or skip them', dead_failure);
  if (status.retrying > 0) yield retrying(status.retrying, retry_failure);
}

/**
 * @param {Inbox} own
 * @param {InboxStatus} status
 * @returns {Generator<Finding>}
 */
function* deadLetterTroubles({ subscribed }, { dead_letters: depth, dead_letters_error: error, dead_letter_causes: causes }) {
  if (depth) {
    const [largest] = causes;
    const title = `${counted(depth, 'message')} ${depth === 1 ? 'is' : 'are'} in the dead-letter queue`;
    const advice = 'No worker gets a dead letter. Fix the causes under Dead letters, and redrive.';
    yield finding('dead letters', title, advice, largest && causeOfSome(largest.cause, largest.messages, depth));
  } else if (error && subscribed) {
    // Without a subscription, another finding already tells of the broker.
    yield explained('degraded', 'The dead letters cannot be counted', error, 'There may be some.');
  }
}

/**
 * A row that was just freed is old too, so only the workers' silence says that they have stopped.
 * @param {InboxStatus} status
 * @returns {Generator<Finding>}
 */
function* workerTroubles({ oldest_unprocessed_seconds: oldest, oldest_due_seconds: due, workers_idle_seconds: idle }) {
  const title = `A row has waited ${duration(due)} for a worker`;
  if (idle > SLOW_SECONDS) {
    const cause = `The workers have stopped, or are stuck: there has been no sign of one for ${duration(idle)}.`;
    yield finding('slow', title, cause, cause);
  } else if (due > SLOW_SECONDS) {
    const cause = 'The workers may be busy with a backlog.';
    yield finding('slow', title, cause, cause);
  } else if (oldest > SLOW_SECONDS) {
    yield slow(oldest);
  }
}

/** @param {Loss} lost */
function loss(lost) {
  const cause = `The relay had stored and acked ${lost.messages === 1 ? 'it' : 'them'} ${between(lost)}.`;
  const advice = `${cause} Have the senders replay what they delivered in that time; repeats are dropped.`;
  return finding('lost messages', `The database has lost ${counted(lost.messages, 'message')}`, advice, advice);
}
