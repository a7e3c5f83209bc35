// Decides what is wrong with an outbox or an inbox. Lines, links, titles and pages all say what this says.

import { capitalized, counted, duration, localTime } from './format.js';

/**
 * @import { Failure, Gap, Inbox, Loss, Outbox, Span, Stall } from './api.js'
 * @typedef {'good' | 'warning' | 'bad' | 'unknown'} Tone
 * @typedef {{tone: Tone, title: string, advice: string}} Verdict
 * @typedef {Verdict & {label: keyof typeof TONES, cause?: string}} Finding The cause is for where there is no room for advice.
 * @typedef {[Finding, ...Finding[]]} Findings The worst first.
 */

const SLOW_SECONDS = 60;
// As long as the relay reports an inbox's loss.
const GAP_SHOWN_MS = 24 * 3600 * 1000;

/** The worst first. Causes come before their effects, so that the first finding is the one to act on. */
const TONES = /** @type {const} */ ({
  down: 'bad',
  'no leader': 'bad',
  'no broker': 'bad',
  blocked: 'bad',
  stalled: 'bad',
  unsubscribed: 'bad',
  unwritable: 'bad',
  'stale primary': 'bad',
  'dead rows': 'bad',
  // These two stay for a day, and must not hide what is failing now.
  'lost messages': 'bad',
  'topology gap': 'bad',
  paused: 'warning',
  retrying: 'warning',
  holding: 'warning',
  slow: 'warning',
  degraded: 'warning',
  reading: 'unknown',
  ok: 'good',
});
const ORDER = Object.keys(TONES);

/**
 * @param {Finding} a
 * @param {Finding} b
 */
export const worstFirst = (a, b) => ORDER.indexOf(a.label) - ORDER.indexOf(b.label);

/** @param {Verdict} verdict */
export const isTrouble = ({ tone }) => tone === 'bad' || tone === 'warning';

/**
 * @param {Outbox} outbox
 * @param {Gap[]} gaps
 * @returns {Findings}
 */
export function outboxFindings(outbox, gaps) {
  return ranked([...outboxTroubles(outbox), ...serverTroubles(outbox, gaps)], 'Rows are delivered as they come due.');
}

/**
 * @param {Inbox} inbox
 * @param {Gap[]} gaps
 * @returns {Findings}
 */
export function inboxFindings(inbox, gaps) {
  const troubles = [...intakeTroubles(inbox), ...workTroubles(inbox), ...serverTroubles(inbox, gaps)];
  return ranked(troubles, 'Messages are stored as they arrive, and no row has waited long.');
}

/**
 * @param {Iterable<Finding>} troubles
 * @param {string} ifNone
 * @returns {Findings}
 */
function ranked(troubles, ifNone) {
  const [worst = finding('ok', 'All clear', ifNone), ...others] = [...troubles].sort(worstFirst);
  return [worst, ...others];
}

/**
 * @param {Outbox} outbox
 * @returns {Generator<Finding>}
 */
function* outboxTroubles({ status, error, failure, ...own }) {
  if (error !== null || !status) return yield unread('outbox', error);
  const { leader_report: report, stalled, unwritable, dead, resend, oldest_pending_seconds: oldest } = status;
  if (!report) {
    yield finding('no leader', 'No relay is leading', 'Nothing is sent until an instance takes the lease. If this lasts, read their logs.');
  } else if (!report.broker_up) {
    yield finding('no broker', 'The leader cannot reach the broker', 'Rows wait in the table, and are sent once it is back.');
  } else if (report.broker_blocked) {
    yield finding('blocked', 'The broker blocks publishers', 'It is short of memory or disk. Rows wait until its alarm clears.');
  }
  if (stalled) yield stall('Delivery is stalled', stalled);
  if (unwritable) {
    const { ids: [first], rows, cause } = unwritable;
    yield first === undefined
      ? finding('unwritable', `The relay cannot take ${counted(rows, 'row')} from a source`, `${capitalized(cause)}.`, cause)
      : finding('unwritable', `The relay cannot change ${counted(rows, 'row')}`, `The first has id ${first}. ${capitalized(cause)}.`, cause);
  }
  if (dead > 0) yield deadRows(status, 'replay them, or discard them', failure);
  if (status.paused) yield finding('paused', 'Publishing is paused', 'Rows wait in the table until you resume.');
  if (resend > 0) yield retrying(resend, failure);
  if (oldest > SLOW_SECONDS) yield slow(oldest);
  if (!own.database_up) {
    yield finding('degraded', 'This instance cannot use the database', 'It can read the outbox, but not relay from it. Its log says why.');
  }
  if (!own.leads && !own.broker_up && report?.broker_up) {
    yield finding('degraded', 'This standby cannot reach the broker', 'It could not take over from the leader.');
  }
}

/**
 * What keeps messages from getting into the table.
 * @param {Inbox} inbox
 * @returns {Generator<Finding>}
 */
function* intakeTroubles({ status, error, stalled, database_up, subscribed, held }) {
  const advice = "Messages stay with the broker. The relay's log says why.";
  const anyStall = stalled ?? status?.stalled;
  // A stall names the cause of the other two.
  if (anyStall) yield stall(stalled ? 'Storing is stalled' : 'Storing is stalled on an instance', anyStall);
  else if (error !== null) return;
  else if (!database_up) yield finding('down', 'The database cannot be used', advice, advice);
  else if (!subscribed) yield finding('unsubscribed', 'Not subscribed to the queue', advice, advice);
  if (held > 0) yield finding('holding', `${counted(held, 'message')} cannot be stored yet`, advice, advice);
}

/**
 * What the table tells of the workers, and of itself.
 * @param {Inbox} inbox
 * @returns {Generator<Finding>}
 */
function* workTroubles({ status, error, failure }) {
  if (error !== null || !status) return yield unread('inbox', error);
  const { dead, retrying: failed, oldest_unprocessed_seconds: oldest, oldest_ready_seconds: ready } = status;
  if (status.lost) yield loss(status.lost);
  if (dead > 0) yield deadRows(status, 'retry them, or skip them', failure);
  if (failed > 0) yield retrying(failed, failure);
  if (oldest <= SLOW_SECONDS) return;
  const cause = 'The workers have stopped, or cannot keep up.';
  yield ready <= SLOW_SECONDS ? slow(oldest) : finding('slow', `A row has waited ${duration(ready)} for a worker`, cause, cause);
}

/**
 * What the instance knows without reading the table. A gap counts for every outbox and inbox, since it does not say whose messages it took.
 * @param {Outbox | Inbox} own
 * @param {Gap[]} gaps
 * @returns {Generator<Finding>}
 */
function* serverTroubles({ stale_primaries: hosts }, gaps) {
  for (const host of hosts) {
    const advice = `The relay does not use ${host}. Stop it or make it a standby, and see that the application has not written to it.`;
    yield finding('stale primary', 'An old primary still takes writes', advice, advice);
  }
  const recent = gaps.filter(({ until }) => Date.now() - Date.parse(until) < GAP_SHOWN_MS);
  if (recent.length > 0) yield deletions(recent);
}

/** @param {Loss} lost */
function loss(lost) {
  const advice = `The relay had stored and acked ${lost.messages === 1 ? 'it' : 'them'} ${between(lost)}. Have the senders replay what they delivered in that time; repeats are dropped.`;
  return finding('lost messages', `The database has lost ${counted(lost.messages, 'message')}`, advice, advice);
}

/** @param {Gap[]} gaps */
function deletions(gaps) {
  const cause = gaps.map((gap) => `${capitalized(gap.object)} was deleted ${between(gap)}.`).join(' ');
  const advice = `${cause} What a deleted queue held is gone, and messages of that time may count as delivered though no queue has them. Replay them.`;
  return finding('topology gap', 'Part of the topology was deleted', advice, cause);
}

/** @param {Span} span */
function between({ from, until }) {
  return `between ${localTime(from)} and ${localTime(until)}`;
}

/**
 * @param {string} kind
 * @param {string | null} error
 */
function unread(kind, error) {
  if (error === null) return finding('reading', 'Waiting for an answer', 'The database has not answered yet.');
  return finding('down', `The ${kind} cannot be read`, `${capitalized(error)}.`, error);
}

/**
 * @param {string} title
 * @param {Stall} stalled
 */
function stall(title, { seconds, stage, cause }) {
  return finding('stalled', title, `Nothing has moved for ${duration(seconds)}, at the ${stage} stage. ${capitalized(cause)}.`, cause);
}

/**
 * @param {{dead: number, held: number}} counts
 * @param {string} cures
 * @param {Failure | null} failure
 */
function deadRows({ dead, held }, cures, failure) {
  const advice = `Dead rows are not tried again${held > 0 ? ', and hold back later rows of their keys' : ''}. Fix the cause and ${cures}.`;
  return finding('dead rows', `${counted(dead, 'row')} ${dead === 1 ? 'is' : 'are'} dead`, advice, failure?.error);
}

/**
 * @param {number} rows
 * @param {Failure | null} failure
 */
function retrying(rows, failure) {
  return finding('retrying', `${counted(rows, 'row')} ${rows === 1 ? 'awaits' : 'await'} another try`, 'The causes are under Failures.', failure?.error);
}

/** @param {number} seconds */
function slow(seconds) {
  return finding('slow', `The oldest row has waited ${duration(seconds)}`, 'Each row below says what it waits for.');
}

/**
 * @param {Finding['label']} label
 * @param {string} title
 * @param {string} advice
 * @param {string} [cause]
 * @returns {Finding}
 */
function finding(label, title, advice, cause) {
  return { tone: TONES[label], label, title, advice, cause };
}
