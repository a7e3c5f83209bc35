// The fields that send a replay to one queue, or at a rate. Either makes it run in the background.

import { html } from './html.js';
import { fieldToName, nameToField } from './input.js';
import { VERBATIM } from './parts.js';

export const TO_ONE_QUEUE = 'The rows go to that queue alone, in their order and with the same message id. '
  + 'They stay delivered, and hold back no live row. Its consumer may get them twice.';

// The API takes no more.
const MAX_RATE = 1_000_000;

/**
 * @param {string[]} known Only suggestions, since a queue without receipts may need the rows too.
 * @param {string | undefined} initial
 * @param {Record<string, unknown>} attributes
 */
export function queueField(known, initial, attributes) {
  return html`
    <label>
      Only to queue
      <input name="to_queue" list="known-queues" defaultValue=${nameToField(initial)} autocomplete="off"
        ...${VERBATIM} ...${attributes} />
    </label>
    <datalist id="known-queues">${known.map((queue) => html`<option value=${nameToField(queue)} />`)}</datalist>`;
}

export function rateField() {
  return html`
    <label>
      Rows a second
      <input name="rate" type="number" min="1" max=${MAX_RATE} placeholder="no limit" />
    </label>`;
}

/**
 * @param {FormData} typed
 * @returns {{to_queue?: string, rate?: number}} Has only what was given.
 */
export function replayOptions(typed) {
  const queue = fieldToName(String(typed.get('to_queue') ?? ''));
  const rate = typed.get('rate');
  return {
    ...(queue !== undefined && { to_queue: queue }),
    ...(rate ? { rate: Number(rate) } : {}),
  };
}
