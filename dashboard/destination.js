// The fields that correct a destination.

import { html } from './html.js';
import { fieldToName, nameToField } from './input.js';
import { VERBATIM } from './parts.js';

/** @typedef {Partial<import('./api.js').Destination>} Shared A part is undefined if the rows may differ in it. */

/** @param {Shared} shared */
export function destinationFields({ exchange, routing_key }) {
  return html`
    ${field('Send to exchange', 'exchange', exchange)}
    ${field('With routing key', 'routing_key', routing_key)}
    <p class="hint">Edit these to correct the destination. "" is the default exchange, or no key.</p>`;
}

/**
 * @param {Shared} shared
 * @param {FormData} typed
 * @returns {import('./api.js').Filter} Has only what was changed.
 */
export function corrections(shared, typed) {
  /** @type {import('./api.js').Filter} */
  const changed = {};
  for (const part of /** @type {const} */ (['exchange', 'routing_key'])) {
    const text = String(typed.get(part));
    const name = fieldToName(text);
    if (name !== undefined && name !== shared[part] && text !== initialText(shared[part])) changed[`set_${part}`] = name;
  }
  return changed;
}

/**
 * @param {string} label
 * @param {string} part
 * @param {string | undefined} current
 */
function field(label, part, current) {
  return html`
    <label>
      ${label}
      <input name=${part} defaultValue=${initialText(current)} placeholder="unchanged" ...${VERBATIM} />
    </label>`;
}

/**
 * A field drops line breaks, which must not pass for an edit.
 * @param {string | undefined} name
 */
function initialText(name) {
  return nameToField(name).replace(/[\r\n]/g, '');
}
