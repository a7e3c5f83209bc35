// An outbox's row as the message that goes to the broker.

import { Feed } from './feed.js';
import { sentence } from './format.js';
import { h, html } from './html.js';
import { block, destinationLabel, factList, name } from './parts.js';
import { PayloadBlock } from './payload.js';
import { View } from './view.js';

/** @typedef {{table: import('./table.js').Table, id: string, isBinary: boolean}} Props */

/**
 * It is read only when it is opened, since it holds the whole body.
 * @extends {View<Props>}
 */
export class AsSent extends View {
  #isOpen = false;

  /** @param {Event & {currentTarget: HTMLDetailsElement}} event */
  #toggle = ({ currentTarget }) => {
    this.#isOpen = currentTarget.open;
    this.redraw();
  };

  render() {
    return html`
      <details onToggle=${this.#toggle}>
        <summary>Show as sent</summary>
        <div class="stack">${this.#isOpen && h(Message, this.props)}</div>
      </details>`;
  }
}

/** @extends {View<Props>} */
class Message extends View {
  #feed = new Feed(this, (signal) => this.props.table.api.preview(this.props.id, signal));

  render() {
    const { value: preview, error } = this.#feed;
    if (error) return html`<p class="error">Cannot read the message: ${error.message}.</p>`;
    if (!preview) return html`<p class="hint">Loading…</p>`;
    if (preview.error) return html`<p class="error">This row cannot be sent. ${sentence(preview.error)}</p>`;
    return html`
      ${factList({ Destination: destinationLabel(preview), 'Message id': name(preview.message_id) })}
      ${h(PayloadBlock, { title: 'Body as sent', payload: preview, isBinary: this.props.isBinary })}
      ${block('Headers as sent', JSON.stringify(preview.headers, null, 2))}
      ${block('Properties as sent', JSON.stringify(preview.properties, null, 2))}`;
  }
}
