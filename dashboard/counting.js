// Counts what a change would take, and then asks.

import { Feed } from './feed.js';
import { sentence } from './format.js';
import { h, html } from './html.js';
import { cancelButton, Question, questionDialog } from './question.js';
import { View } from './view.js';

/**
 * @typedef {object} Props
 * @property {import('./table.js').Table} table
 * @property {string} subject What is counted.
 * @property {string} ifNone
 * @property {(signal: AbortSignal) => Promise<import('./question.js').Wording | null>} count Null if there is none.
 */

/** @extends {View<Props>} */
export class Counting extends View {
  #feed = new Feed(this, this.props.count);

  render() {
    const { table, subject, ifNone } = this.props;
    const { value: wording, error, isReading } = this.#feed;
    if (wording) return h(Question, { ...wording, table, recount: () => this.#feed.reset() });
    const cancel = html`<div class="inline buttons">${cancelButton(table, { autofocus: true })}</div>`;
    if (isReading) return questionDialog(table, `Counting ${subject}…`, html`<progress aria-label="Counting" />${cancel}`);
    if (!error) return questionDialog(table, 'Nothing to change', html`<p role="alert">${ifNone}</p>${cancel}`);
    const cause = html`<p class="error" role="alert">${sentence(error.message)} Nothing was changed.</p>`;
    return questionDialog(table, `Cannot count ${subject}`, html`${cause}${cancel}`);
  }
}
