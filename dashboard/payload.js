// A message's bytes, as text or in hex.

import { html } from './html.js';
import { block, button } from './parts.js';
import { View } from './view.js';

/**
 * @typedef {object} Props
 * @property {string} title
 * @property {import('./api.js').Payload} payload
 * @property {boolean} isBinary Whether it is stored as bytes, which may happen to be UTF-8.
 * @property {string} [size]
 * @property {boolean} [isCut]
 * @property {import('./html.js').Content} [controls]
 */

// A browser takes seconds to lay out megabytes of text.
const MAX_CHARACTERS = 256 * 1024;
const UNPRINTABLE = /[^\P{Cc}\t\r\n]/u;

/** @extends {View<Props>} */
export class PayloadBlock extends View {
  /** @type {boolean | null} Null until the reader chooses. */
  #wantsHex = null;

  render() {
    const { title, payload, isBinary, size, isCut, controls } = this.props;
    const whole = payload.content ?? payload.content_hex ?? '';
    const start = whole.slice(0, MAX_CHARACTERS);
    const isText = payload.content !== null;
    const hasChoice = isText && isBinary && whole !== '';
    const isHex = hasChoice ? (this.#wantsHex ?? UNPRINTABLE.test(start)) : !isText && whole !== '';
    const text = isHex ? spaced(isText ? hexOf(start) : start) : start;
    const toggle = () => {
      this.#wantsHex = !isHex;
      this.redraw();
    };
    const remarks = [size ?? null, isHex && 'binary, in hex', (isCut || start !== whole) && 'only the start is shown'];
    const choice = hasChoice && button(isHex ? 'Show as text' : 'Show as hex', toggle, { class: 'link' });
    return block(title, text, remarks, (choice || controls) && html`<div class="inline controls">${choice}${controls}</div>`);
  }
}

/** @param {string} text */
function hexOf(text) {
  return Array.from(new TextEncoder().encode(text), (byte) => byte.toString(16).padStart(2, '0')).join('');
}

/** @param {string} hex */
function spaced(hex) {
  return hex.replace(/..(?!$)/g, '$& ');
}
