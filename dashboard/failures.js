// Failing rows, grouped by cause and destination.

import { keepingFocus } from './focus.js';
import { count } from './format.js';
import { html } from './html.js';
import { button, destinationLabel, expandableError, note, stateBadge } from './parts.js';
import { View } from './view.js';

/**
 * @typedef {object} Props
 * @property {import('./table.js').Table} table
 * @property {import('./actions.js').BulkAction[]} bulk
 * @property {(filter: import('./api.js').Filter) => void} showRows
 */

// The API gives no more.
const MAX_GROUPS = 50;

/** @extends {View<Props>} */
export class Failures extends View {
  #feed = this.props.table.feed(this, this.props.table.api.failures);

  /** @param {import('./api.js').Failure} failure */
  #line(failure) {
    const { bulk, showRows } = this.props;
    const { state, exchange, routing_key, error, rows } = failure;
    const filter = { state, exchange, routing_key, exact_error: error };
    const buttons = bulk.map(({ lineLabel, isDangerous, run }) => {
      return lineLabel && button(lineLabel, () => run(filter), { class: isDangerous ? 'danger' : '' });
    });
    return html`
      <tr key=${JSON.stringify(filter)}>
        <td class="number size">${count(rows)}</td>
        <td>${stateBadge(state)}</td>
        <td class="destination">${destinationLabel(failure)}</td>
        <td class="cause">${error ? expandableError(error) : 'No cause was recorded'}</td>
        <td class="actions"><div class="inline">${button('View', () => showRows(filter))}${buttons}</div></td>
      </tr>`;
  }

  render() {
    const { value, error } = this.#feed;
    const failures = value?.failures ?? [];
    const cut = failures.length >= MAX_GROUPS && `Only the ${MAX_GROUPS} largest groups are shown.`;
    const remark = value && (failures.length === 0 ? 'No row is failing.' : cut);
    return html`
      <section id="failures" class="card" aria-labelledby="failures-title">
        <header><h2 id="failures-title">Failures</h2><p>By cause and destination, largest first</p></header>
        ${note('failures-note', error && `Cannot read the failures: ${error.message}.`, remark)}
        <table id="failures-table" class=${error ? 'failures stale' : 'failures'} hidden=${failures.length === 0}>
          <thead>
            <tr>
              <th class="number">Rows</th><th>State</th><th>Destination</th><th>Cause</th>
              <th><span class="unseen">Actions</span></th>
            </tr>
          </thead>
          <tbody id="failures-body">${keepingFocus(failures.map((failure) => this.#line(failure)))}</tbody>
        </table>
      </section>`;
  }
}
