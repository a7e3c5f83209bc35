// Small pieces that many parts of the page show.

import { abridged, isLong, localTime } from './format.js';
import { html } from './html.js';

/** @import { Content } from './html.js' */

/** What keeps a browser from "correcting" a name or an id as it is typed. */
export const VERBATIM = { autocapitalize: 'off', spellcheck: false };

/**
 * @param {string} label
 * @param {() => unknown} onClick
 * @param {Record<string, unknown>} [attributes]
 */
export function button(label, onClick, attributes = {}) {
  return html`<button type="button" onClick=${() => onClick()} ...${attributes}>${label}</button>`;
}

/**
 * @param {string} tone A class that sets the colour.
 * @param {string} text
 */
export const badge = (tone, text) => html`<span class="badge ${tone}">${text}</span>`;

/** @param {string} state */
export const stateBadge = (state) => badge(state, state);

/** @param {string} timestamp In RFC 3339. */
export const time = (timestamp) => html`<time datetime=${timestamp} title=${timestamp}>${localTime(timestamp)}</time>`;

/** @param {string | null} text */
export const name = (text) => text && html`<span class="name">${text}</span>`;

/** @param {string} text An error, or a reason that may start with one. */
export const errorText = (text) => html`<span class="lines">${abridged(text)}</span>`;

/**
 * For where no drawer has the rest, since two errors may differ only in the middle.
 * @param {string} text
 */
export function expandableError(text) {
  const rest = isLong(text) && html`<details><summary>Show more</summary><pre tabindex="0">${text}</pre></details>`;
  return html`${errorText(text)}${rest}`;
}

/** @param {Record<string, Content>} facts Those without a value are left out. */
export function factList(facts) {
  const given = Object.entries(facts).filter(([, value]) => value);
  return html`<dl class="facts">${given.map(([label, value]) => html`<dt>${label}</dt><dd>${value}</dd>`)}</dl>`;
}

/** @param {import('./api.js').Destination} destination */
export function destinationLabel({ exchange, routing_key }) {
  /** @type {(text: string, ifEmpty: string) => Content} */
  const part = (text, ifEmpty) => (text ? html`<bdi class="name">${text}</bdi>` : html`<span class="hint">${ifEmpty}</span>`);
  return html`<span>${part(exchange, 'default')}<span class="hint"> → </span>${part(routing_key, 'no key')}</span>`;
}

/**
 * Says why a part is empty or out of date. With neither text, it takes no room.
 * @param {string} id
 * @param {string | false | null} error
 * @param {string | false | null} text
 * @param {string} [role]
 */
export function note(id, error, text, role) {
  return html`<p id=${id} class=${error ? 'note error' : 'note'} role=${role}>${error || text}</p>`;
}

/**
 * @param {string} title
 * @param {string} text
 * @param {(string | false | null)[]} [remarks]
 * @param {Content} [controls]
 */
export function block(title, text, remarks = [], controls = null) {
  return html`
    <section class="block" aria-label=${title}>
      <h3>${title}<span class="hint">${remarks.filter(Boolean).join('; ')}</span></h3>
      <pre tabindex="0">${text}</pre>
      ${controls}
    </section>`;
}
