// What can be wrong with both an outbox and an inbox, and how bad it is. Lines, links, titles and pages all say this.

import { capitalized, count, counted, duration, localTime, sentence } from './format.js';

/**
 * @import { Failure, Gap, Listed, Span, Stall } from './api.js'
 * @typedef {'good' | 'warning' | 'bad' | 'unknown'} Tone
 * @typedef {{tone: Tone, title: string, advice: string}} Verdict
 * @typedef {Verdict & {label: keyof typeof TONES, cause?: string | null}} Finding
 *   The cause is for where there is no room for advice.
 * @typedef {[Finding, ...Finding[]]} Findings The worst first.
 */

export const SLOW_SECONDS = 60;
// As long as the relay reports an inbox's loss.
const GAP_SHOWN_MS = 24 * 3600 * 1000;

/** The worst first. Causes come before their effects, so that the first finding is the one to act on. */
const TONES = /** @type {const} */ ({
  down: 'bad',
  refused: 'bad',
  'no leader': 'bad',
  'no broker': 'bad',
  blocked: 'bad',
  stalled: 'bad',
  unsubscribed: 'bad',
  unwritable: 'bad',
  'stale primary': 'bad',
  'receipts failing': 'bad',
  'dead rows': 'bad',
  unrepaired: 'bad',
  'dead letters': 'bad',
  // These two stay for a day, and must not hide what is failing now.
  'lost messages': 'bad',
  'topology gap': 'bad',
  paused: 'warning',
  retrying: 'warning',
  repairing: 'warning',
  overdue: 'warning',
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
 * Those to show where there is room for few. A pause stops every row, so nothing worse may hide it.
 * @param {Findings} findings
 */
export const foremost = ([worst, ...others]) => [worst, ...others.filter(({ label }) => label === 'paused')];

/**
 * @param {Finding['label']} label
 * @param {string} title
 * @param {string} advice
 * @param {string | null} [cause]
 * @returns {Finding}
 */
export function finding(label, title, advice, cause) {
  return { tone: TONES[label], label, title, advice, cause };
}

/**
 * A finding whose advice starts with its cause, if that is known.
 * @param {Finding['label']} label
 * @param {string} title
 * @param {string | null} cause
 * @param {string} advice
 */
export function explained(label, title, cause, advice) {
  return finding(label, title, cause ? `${sentence(cause)} ${advice}` : advice, cause);
}

/**
 * @param {Finding[]} troubles
 * @param {string} ifNone
 * @returns {Findings}
 */
export function ranked(troubles, ifNone) {
  const [worst = finding('ok', 'All clear', ifNone), ...others] = troubles.toSorted(worstFirst);
  return [worst, ...others];
}

/**
 * What the instance knows without reading the table. A gap counts for every outbox and inbox, since it does not say
 * whose messages it took.
 * @param {Listed} own
 * @param {Gap[]} gaps
 * @returns {Generator<Finding>}
 */
export function* serverTroubles({ stale_primaries: hosts }, gaps) {
  for (const host of hosts) {
    const advice = `The relay does not use ${host}. Stop it or make it a standby, and see that the application has not written to it.`;
    yield finding('stale primary', 'An old primary still takes writes', advice, advice);
  }
  const recent = gaps.filter(({ until }) => Date.now() - Date.parse(until) < GAP_SHOWN_MS);
  if (recent.length === 0) return;
  const cause = recent.map((gap) => `${capitalized(gap.object)} was deleted ${between(gap)}.`).join(' ');
  const advice = 'What a deleted queue held is gone, and messages of that time may count as delivered though no queue has them. Replay them.';
  yield explained('topology gap', 'Part of the topology was deleted', cause, advice);
}

/** @param {Span} span */
export function between({ from, until }) {
  return `between ${localTime(from)} and ${localTime(until)}`;
}

/**
 * @param {string} kind
 * @param {string | null} error
 */
export function unread(kind, error) {
  if (error === null) return finding('reading', 'Waiting for an answer', 'The database has not answered yet.');
  return finding('down', `The ${kind} cannot be read`, sentence(error), error);
}

/** @param {string | null} cause */
export function refusal(cause) {
  const advice = "Waiting does not help: correct the relay's broker settings, or its user on the broker.";
  return explained('refused', 'The broker refuses the login', cause, advice);
}

/**
 * @param {string} title
 * @param {Stall} stalled
 */
export function stall(title, { seconds, stage, cause }) {
  const advice = `Nothing has moved for ${duration(seconds)}, at the ${stage} stage. ${sentence(cause)}`;
  return finding('stalled', title, advice, cause);
}

/**
 * @param {{dead: number, held: number}} counts
 * @param {string} actions
 * @param {Failure | null} failure
 */
export function deadRows({ dead, held }, actions, failure) {
  const holding = held > 0 ? ', and hold back later rows of their keys' : '';
  const advice = `Dead rows are not tried again${holding}. Fix the cause and ${actions}.`;
  const title = `${counted(dead, 'row')} ${dead === 1 ? 'is' : 'are'} dead`;
  return finding('dead rows', title, advice, failure && causeOfSome(failure.error, failure.rows, dead));
}

/**
 * @param {number} rows
 * @param {Failure | null} failure
 */
export function retrying(rows, failure) {
  const title = `${counted(rows, 'row')} ${rows === 1 ? 'awaits' : 'await'} another try`;
  const cause = failure && causeOfSome(failure.error, failure.rows, rows);
  return finding('retrying', title, 'The causes are under Failures.', cause);
}

/**
 * The largest group's cause must not pass for that of all.
 * @param {string} cause
 * @param {number} some
 * @param {number} all
 */
export function causeOfSome(cause, some, all) {
  return cause && some < all ? `${count(some)} of them: ${cause}` : cause;
}

/** @param {number} seconds */
export function slow(seconds) {
  return finding('slow', `The oldest row has waited ${duration(seconds)}`, 'Each row below says what it waits for.');
}
