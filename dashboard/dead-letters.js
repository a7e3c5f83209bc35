// An inbox's dead-letter queue: how deep it is, why, a look at its first messages, and the redrive.

import { Counting } from './counting.js';
import { Feed } from './feed.js';
import { clock, count, counted } from './format.js';
import { h, html } from './html.js';
import { button, destinationLabel, expandableError, name, note } from './parts.js';
import { View } from './view.js';

/**
 * @import { DeadLetter, InboxStatus } from './api.js'
 * @import { Table } from './table.js'
 */

/** @typedef {{table: Table, status: InboxStatus | null, isStale: boolean}} DeadLettersProps */

/** @extends {View<DeadLettersProps>} */
export class DeadLetters extends View {
  /** @type {number | null} When the reader asked for the look that is on show. */
  #lookedAt = null;

  componentDidMount() {
    // A redrive takes away what was looked at.
    this.props.table.onAction(this, () => this.#look(null));
  }

  /** @param {number | null} at */
  #look(at) {
    this.#lookedAt = at;
    this.redraw();
  }

  render() {
    const { table, status, isStale } = this.props;
    const depth = status?.dead_letters ?? null;
    const error = status?.dead_letters_error;
    const problem = error ? `Cannot count the dead letters: ${error}.` : null;
    const at = this.#lookedAt;
    const buttons = html`
      <footer>
        <div class="inline">
          ${button('Look at the messages', () => this.#look(Date.now()))}
          ${table.canAct && button('Redrive…', () => askToRedrive(table))}
        </div>
        <span class="hint">A look leaves them in the dead-letter queue.</span>
      </footer>`;
    return html`
      <section id="dead-letters" class="card" aria-labelledby="dead-letters-title">
        <header>
          <h2 id="dead-letters-title">Dead letters</h2>
          <p>${depth ? `${counted(depth, 'message')} in ` : ''}${name(`${table.place.name}.dlq`)}</p>
        </header>
        ${note('dead-letters-note', problem, depth === 0 && 'There is no dead letter.')}
        ${status && depth ? causes(status, depth, isStale) : null}
        ${depth ? buttons : null}
        ${at !== null && h(Look, { key: at, table, at })}
      </section>`;
  }
}

/**
 * @param {InboxStatus} status
 * @param {number} depth
 * @param {boolean} isStale
 */
function causes({ dead_letter_causes: recorded }, depth, isStale) {
  const others = depth - recorded.reduce((sum, { messages }) => sum + messages, 0);
  /** @type {(messages: number, cause: import('./html.js').Content) => import('./html.js').Content} */
  const line = (messages, cause) => html`
    <tr><td class="number size">${count(messages)}</td><td class="cause">${cause}</td></tr>`;
  return html`
    <table id="dead-letter-causes" class=${isStale ? 'letters stale' : 'letters'}>
      <thead><tr><th class="number">Messages</th><th>Cause</th></tr></thead>
      <tbody>
        ${recorded.map(({ cause, messages }) => line(messages, expandableError(cause)))}
        ${others > 0 && line(others, "Other causes, such as the broker's own. A look tells them.")}
      </tbody>
    </table>`;
}

/** @typedef {{table: Table, at: number}} LookProps */

/**
 * It takes the messages from the broker and puts them back, so it is never repeated unasked.
 * @extends {View<LookProps>}
 */
class Look extends View {
  #feed = new Feed(this, this.props.table.api.deadLetters);

  render() {
    const { value, error } = this.#feed;
    const messages = value?.messages ?? [];
    const seen = value && `The first ${count(messages.length)} of ${count(value.found)}, as of ${clock(this.props.at)}`;
    return html`
      ${note('look-note', error && `Cannot look at the dead letters: ${error.message}.`, seen ?? 'Looking…', 'status')}
      <table id="look-table" class="look" hidden=${messages.length === 0}>
        <thead><tr><th>Message</th><th>Destination</th><th>Cause</th><th class="number">Bytes</th></tr></thead>
        <tbody>${messages.map(letterLine)}</tbody>
      </table>`;
  }
}

/** @param {DeadLetter} letter */
function letterLine(letter) {
  const { message_id: id, ordering_key: key, cause, body_bytes: bytes } = letter;
  return html`
    <tr>
      <td class="message">
        ${name(id) || html`<span class="hint">no id</span>`}
        ${key && html`<p class="hint">Key ${name(key)}</p>`}
      </td>
      <td class="destination">${destinationLabel(letter)}</td>
      <td class="cause">${expandableError(cause)}</td>
      <td class="number" data-label="Bytes">${count(bytes)}</td>
    </tr>`;
}

/** @param {Table} table */
function askToRedrive(table) {
  /** @param {number} limit */
  async function redrive(limit) {
    const { moved, expired = 0 } = await table.api.redrive(limit);
    const text = `Moved ${counted(moved, 'dead letter')} back to the queue.`;
    if (moved === limit) return { text };
    const gone = limit - moved - expired;
    const remarks = [
      expired > 0 && `Dropped ${count(expired)} whose deadline had passed.`,
      gone > 0 && `${count(gone)} had left the dead-letter queue in the meantime.`,
    ];
    return { text, note: remarks.filter(Boolean).join(' '), isWarning: true };
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<import('./question.js').Wording | null>}
   */
  async function countLetters(signal) {
    const { found } = await table.api.countDeadLetters(signal);
    if (found === 0) return null;
    return {
      title: `Redrive ${counted(found, 'message')}?`,
      body: html`
        <p>They go back to the end of the queue. One whose cause is not fixed becomes a dead letter again.</p>
        <p>One whose deadline has passed is dropped for good.</p>`,
      verb: 'Redrive',
      deed: () => redrive(found),
      isOwn: ({ action }) => action === 'redrive',
    };
  }

  table.ask(h(Counting, { table, subject: 'the dead letters', ifNone: 'There is no dead letter.', count: countLetters }));
}
