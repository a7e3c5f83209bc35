// Replay, discard, pause and resume, and what each one warns of.

import { askFirst, bulkAction, doNow, emphasis } from './actions.js';
import { owingQueue } from './delivery-filters.js';
import { corrections, destinationFields } from './destination.js';
import { duration } from './format.js';
import { h, html } from './html.js';
import { button } from './parts.js';
import { Question } from './question.js';
import { giveUpAction, receiptButtons } from './receipt-actions.js';
import { redirectAction } from './redirect.js';
import { queueField, rateField, replayOptions } from './replay-options.js';
import { ApiError } from './request.js';
import { hasExpired } from './why.js';

/**
 * @import { Action, Actions } from './actions.js'
 * @import { Table } from './table.js'
 */

const AT_ONCE = 'Replayed rows are due at once, with fresh attempts and the same message id.';
const SENT_AGAIN = 'These rows were delivered. They go out again with the same message id, so consumers may get them twice.';
const RATE_ALONE = 'With a rate, they go bit by bit in the background. Replays shows the progress, and can stop it.';
const QUEUE_OR_RATE = 'Rows that go to one queue stay as they are, keep their order, and hold back no live row. '
  + 'With a queue or a rate, they go in the background. Replays shows the progress, and can stop it.';

/** @type {Record<string, string>} */
const REPLAY_EFFECTS = {
  delivered: `${AT_ONCE} They count as delivered, so consumers may get them twice.`,
  scheduled: `${AT_ONCE} This drops the schedule, unless you correct the destination.`,
  discarded: 'Replayed rows wait to be sent again, with the same message id. One whose time has not come keeps its schedule.',
  held: 'Replayed rows get fresh attempts, but stay held until the earlier row of their key is delivered or discarded.',
};

/**
 * @param {Table} table
 * @param {string[]} receivers
 * @returns {Actions}
 */
export function outboxActions(table, receivers) {
  return {
    bulk: [
      bulkAction(table, 'Replay', (filter) => bulkReplay(filter, receivers)),
      bulkAction(table, 'Discard', () => discard(table), { endsRows: true }),
      redirectAction(table),
      giveUpAction(table),
    ],
    rowButtons(row) {
      const isFinished = row.state in table.states.finished;
      // Only a question keeps these from going out twice, early, or against an earlier decision.
      const asksFirst = isFinished || row.state === 'scheduled';
      const canReplay = !hasExpired(row);
      return html`
        ${canReplay && !asksFirst && button('Replay', () => doNow(table, replay(row), row), emphasis(row))}
        ${canReplay && button(asksFirst ? 'Replay…' : 'Change destination…', () => askFirst(table, replay(row), row))}
        ${row.state === 'delivered' && receiptButtons(table, row)}
        ${!isFinished && button('Discard…', () => askFirst(table, discard(table, canReplay), row), { class: 'danger' })}`;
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
 * Many rows at once can bury live messages, so they may go at a rate, and delivered ones to one queue.
 * @param {import('./api.js').Filter} filter
 * @param {string[]} receivers
 * @returns {Action}
 */
function bulkReplay(filter, receivers) {
  const isDelivered = filter.state === 'delivered';
  const more = html`
    <div class="pair">
      ${isDelivered && queueField(receivers, owingQueue(filter), { placeholder: 'every bound queue' })}
      ${rateField()}
    </div>
    <p class="hint">${isDelivered ? QUEUE_OR_RATE : RATE_ALONE}</p>
    ${destinationFields(filter)}`;

  /** @param {FormData} typed */
  function typedFields(typed) {
    const options = replayOptions(typed);
    const destination = corrections(filter, typed);
    if (Object.keys(options).length > 0 && Object.keys(destination).length > 0) {
      throw new ApiError(400, 'a replay to one queue or at a rate cannot also change the destination');
    }
    return { ...options, ...destination };
  }

  const plain = replay(filter);
  return { ...plain, effect: isDelivered ? SENT_AGAIN : plain.effect, more, typedFields };
}

/**
 * @param {Table} table
 * @param {boolean} [canReplay]
 * @returns {Action}
 */
function discard({ retentionSeconds }, canReplay = true) {
  const wayBack = retentionSeconds === null
    ? `Nothing is deleted${canReplay ? ', and a replay brings them back' : ''}.`
    : `Retention deletes them ${duration(retentionSeconds)} after their insert, which may be at once. Then they are gone for good.`;
  const effect = `Discarded rows are not sent, and no longer hold back their keys. ${wayBack}`;
  return { route: 'discard', past: 'Discarded', effect, isDangerous: true };
}
