// Corrects a destination for all rows that wait for it, whatever their state.

import { countThenAsk } from './actions.js';
import { corrections, destinationFields } from './destination.js';
import { filterFacts } from './filter-facts.js';
import { h, html } from './html.js';
import { factList } from './parts.js';
import { cancelButton, questionDialog } from './question.js';
import { View } from './view.js';

/**
 * @import { Filter } from './api.js'
 * @import { Table } from './table.js'
 */

// Held and unsent rows have no error yet, so a state or an error would leave them out.
const KEPT_FILTERS = ['exchange', 'routing_key', 'ordering_key', 'older_than'];
const EFFECT = 'This takes every such row that waits or is dead. Each keeps its schedule, and publishing is held for some seconds.';

/**
 * @param {Table} table
 * @returns {import('./actions.js').BulkAction}
 */
export function redirectAction(table) {
  return {
    lineLabel: 'Correct destination…',
    listLabel: 'Correct destination…',
    suits({ exchange, routing_key, state = '' }) {
      const namesDestination = exchange !== undefined || routing_key !== undefined;
      return namesDestination && !(state in table.states.finished);
    },
    run(filter) {
      const kept = Object.entries(filter).filter(([name]) => KEPT_FILTERS.includes(name));
      table.ask(h(Redirect, { table, filter: Object.fromEntries(kept) }));
    },
  };
}

/** @typedef {{table: Table, filter: Filter}} RedirectProps */

/** @extends {View<RedirectProps>} */
class Redirect extends View {
  #takesAllKeys = false;
  #mistake = '';

  get #scope() {
    const scope = { ...this.props.filter };
    if (this.#takesAllKeys) delete scope.routing_key;
    return scope;
  }

  /** @param {FormData} typed */
  #count(typed) {
    const { table, filter } = this.props;
    const fields = corrections(filter, typed);
    if (Object.keys(fields).length === 0) return this.#refuse('Change the exchange or the routing key.');
    if (this.#takesAllKeys && 'set_routing_key' in fields) {
      return this.#refuse('That would give all its rows one routing key. Leave the routing key, or clear the tick.');
    }
    const more = html`<div class="scope">${factList(filterFacts(fields))}</div>`;
    const action = { route: 'replay', verb: 'Redirect', past: 'Redirected', effect: EFFECT, fields, more };
    countThenAsk(table, action, this.#scope);
  }

  /** @param {string} mistake */
  #refuse(mistake) {
    this.#mistake = mistake;
    this.redraw();
  }

  #toggle = () => {
    this.#takesAllKeys = !this.#takesAllKeys;
    this.redraw();
  };

  render() {
    const { table, filter } = this.props;
    // On the default exchange, each routing key is a queue of its own.
    const hasOtherKeys = Boolean(filter.exchange) && filter.routing_key !== undefined;
    const tick = html`
      <label class="tick">
        <input type="checkbox" checked=${this.#takesAllKeys} onChange=${this.#toggle} />
        Also this exchange's other routing keys
      </label>`;
    const body = html`
      <p>For all rows of this destination that wait or are dead, whether or not they have failed.</p>
      <div class="scope">${factList(filterFacts(this.#scope))}</div>
      ${destinationFields(filter)}
      ${hasOtherKeys && tick}
      <p class="error" role="alert">${this.#mistake}</p>
      <div class="inline buttons">${cancelButton(table)}<button class="primary">Count the rows</button></div>`;
    return questionDialog(table, 'Correct the destination', body, (typed) => this.#count(typed));
  }
}
