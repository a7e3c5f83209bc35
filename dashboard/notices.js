// Tells how changes ended. A change goes on in the relay when its page is left, so its result belongs to the app.

import { placeName, sentence, withLocalTimes } from './format.js';
import { html } from './html.js';
import { ApiError } from './request.js';

/**
 * @import { Place } from './address.js'
 * @typedef {{text: string, note?: string, isWarning?: boolean}} Result
 * @typedef {Result | ApiError} Outcome
 * @typedef {{place: Place, text: string, note?: string, kind: 'working' | 'done' | 'warning' | 'error'}} Notice
 */

const SHOWN_MS = 8000;

/** @param {ApiError} error Of a request that changes something. */
export function failureText({ status, message }) {
  const text = sentence(withLocalTimes(message));
  const wasRefused = status >= 400 && status < 500;
  return wasRefused ? text : `${text} The change may have been made in part or in full; check before you repeat it.`;
}

/**
 * Any other stays until it is dismissed, since it says that something is not as was asked.
 * @param {Notice} notice
 */
const isFleeting = ({ kind, note }) => kind === 'done' && !note;

export class Notices {
  /** @type {Notice[]} */
  #shown = [];
  #owner;

  /** @param {import('./view.js').Owner} owner */
  constructor(owner) {
    this.#owner = owner;
  }

  /**
   * @param {Place} place
   * @param {Outcome} outcome
   */
  tell(place, outcome) {
    if (outcome instanceof ApiError) this.#show({ place, text: failureText(outcome), kind: 'error' });
    else this.#show({ place, text: outcome.text, note: outcome.note, kind: outcome.isWarning ? 'warning' : 'done' });
  }

  /**
   * @param {Place} place
   * @param {Promise<Outcome>} pending
   */
  async follow(place, pending) {
    /** @type {Notice} */
    const notice = { place, text: 'Working…', kind: 'working' };
    this.#show(notice);
    this.tell(place, await pending.finally(() => this.#dismiss(notice)));
  }

  /** @param {Notice} notice */
  #show(notice) {
    this.#shown = [...this.#shown.filter((other) => !isFleeting(other)), notice];
    if (isFleeting(notice)) this.#owner.after(SHOWN_MS, () => this.#dismiss(notice));
    this.#owner.redraw();
  }

  /** @param {Notice} notice */
  #dismiss(notice) {
    this.#shown = this.#shown.filter((other) => other !== notice);
    this.#owner.redraw();
  }

  content() {
    const lines = this.#shown.map((notice) => html`
      <div key=${notice} class="notice ${notice.kind}">
        <p><strong>${placeName(notice.place)}:</strong> <span>${notice.text}</span> ${notice.note}</p>
        <button type="button" class="link" onClick=${() => this.#dismiss(notice)}>Dismiss</button>
      </div>`);
    return html`<div id="toast" class="toast" role="status">${lines}</div>`;
  }
}
