// Replay, discard, pause and resume, and what each one warns of.

import { askFirst, bulkAction, doNow, emphasis } from './actions.js';
import { corrections, destinationFields } from './destination.js';
import { duration } from './format.js';
import { h, html } from './html.js';
import { button } from './parts.js';
import { Question } from './question.js';
import { redirectAction } from './redirect.js';

/**
 * @import { Action, Actions } from './actions.js'
 * @import { Table } from './table.js'
 */

const AT_ONCE = 'Replayed rows are due at once, with fresh attempts and the same message id.';

/** @type {Record<string, string>} */
const REPLAY_EFFECTS = {
  delivered: `${AT_ONCE} They count as delivered, so consumers may get them twice.`,
  scheduled: `${AT_ONCE} This drops the schedule, unless you correct the destination.`,
  discarded: 'Replayed rows wait to be sent again, with the same message id. One whose time has not come keeps its schedule.',
  held: 'Replayed rows get fresh attempts, but stay held until the earlier row of their key is delivered or discarded.',
};

/**
 * @param {Table} table
 * @returns {Actions}
 */
export function outboxActions(table) {
  return {
    bulk: [
      bulkAction(table, 'Replay', replay),
      bulkAction(table, 'Discard', () => discard(table), { endsRows: true }),
      redirectAction(table),
    ],
    rowButtons(row) {
      const isFinished = row.state in table.states.finished;
      // Only a question keeps these from going out twice, early, or against an earlier decision.
      const asksFirst = isFinished || row.state === 'scheduled';
      return html`
        ${!asksFirst && button('Replay', () => doNow(table, replay(row), row), emphasis(row))}
        ${button(asksFirst ? 'Replay…' : 'Change destination…', () => askFirst(table, replay(row), row))}
        ${!isFinished && button('Discard…', () => askFirst(table, discard(table), row), { class: 'danger' })}`;
    },
  };
}

/**
 * @param {Table} table
 * @param {boolean} isPaused
 */
export function pauseButton(table, isPaused) {
  /** @param {boolean} paused */
  async function setPaused(paused) {
    await table.api.setPaused(paused);
    return { text: `Publishing is ${paused ? 'paused' : 'resumed'}.` };
  }

  function askToPause() {
    const body = html`
      <p>Every instance stops sending from this outbox until someone resumes it. Applications can still insert rows.</p>`;
    table.ask(h(Question, { table, title: 'Pause publishing?', body, verb: 'Pause', deed: () => setPaused(true) }));
  }

  const resume = () => table.changeUnasked(() => setPaused(false));
  return isPaused ? button('Resume', resume, { id: 'pause', class: 'primary' }) : button('Pause', askToPause, { id: 'pause' });
}

/**
 * @param {{state?: string, exchange?: string, routing_key?: string}} shared What the rows have in common.
 * @returns {Action}
 */
function replay(shared) {
  return {
    route: 'replay',
    past: 'Replayed',
    effect: REPLAY_EFFECTS[shared.state ?? ''] ?? AT_ONCE,
    more: destinationFields(shared),
    typedFields: (typed) => corrections(shared, typed),
  };
}

/**
 * @param {Table} table
 * @returns {Action}
 */
function discard({ retentionSeconds }) {
  const wayBack = retentionSeconds === null
    ? 'Nothing is deleted, and a replay brings them back.'
    : `Retention deletes them ${duration(retentionSeconds)} after their insert, which may be at once. Then they are gone for good.`;
  const effect = `Discarded rows are not sent, and no longer hold back their keys. ${wayBack}`;
  return { route: 'discard', past: 'Discarded', effect, isDangerous: true };
}
