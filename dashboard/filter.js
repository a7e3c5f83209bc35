// The filter's fields.

import { RECEIPT_FILTERS } from './delivery-filters.js';
import { filterLabel, filterValue } from './filter-facts.js';
import { capitalized } from './format.js';
import { html } from './html.js';
import { exampleTime, MOMENT_FILTERS } from './moment.js';
import { button, VERBATIM } from './parts.js';

/** @typedef {Event & {currentTarget: HTMLInputElement | HTMLSelectElement}} FieldEvent */

const PLACEHOLDERS = {
  exchange: 'any; "" for default',
  routing_key: 'any',
  ordering_key: 'any',
  error: 'any',
  older_than: 'such as 15m',
};

/**
 * @param {import('./draft.js').Draft} draft
 * @param {string[]} states
 * @param {string | undefined} impliedState What the list shows while no state is chosen, if not its default.
 * @param {boolean} hasReceivers
 * @param {() => void} clear
 */
export function filterForm(draft, states, impliedState, hasReceivers, clear) {
  const { state, exact_error: exactError } = draft.filter;
  const momentFilters = states.includes('delivered') ? MOMENT_FILTERS : [];
  const receiptFilters = RECEIPT_FILTERS.filter((name) => hasReceivers || draft.isInUse(name));

  /** @type {(name: string, text: string) => void} */
  const choose = (name, text) => {
    draft.type(name, text);
    draft.apply();
  };

  const exact = exactError !== undefined && html`
    <div id="exact-error" class="exact">
      <span class="hint">${filterLabel('exact_error')}</span>
      ${filterValue('exact_error', exactError)}
      ${button('Remove', () => choose('exact_error', ''), { class: 'link', 'aria-label': 'Remove the exact error' })}
    </div>`;
  return html`
    <form id="filter" class=${momentFilters.length > 0 ? 'filter long' : 'filter'} aria-label="Filter">
      <label>
        State
        <select id="state" name="state" value=${state ?? impliedState ?? ''}
          onChange=${(/** @type {FieldEvent} */ event) => choose('state', event.currentTarget.value)}>
          <option value="" disabled=${impliedState !== undefined}>All waiting</option>
          <option value="any">Any state</option>
          ${states.map((name) => html`<option value=${name}>${capitalized(name)}</option>`)}
        </select>
      </label>
      ${Object.entries(PLACEHOLDERS).map(([name, placeholder]) => field(draft, name, placeholder))}
      ${momentFilters.map((name) => field(draft, name, `30m or ${exampleTime()}`))}
      ${receiptFilters.map((name) => field(draft, name, 'a queue'))}
      ${button('Clear', clear, { id: 'clear-filter' })}
      ${exact}
    </form>`;
}

/**
 * @param {import('./draft.js').Draft} draft
 * @param {string} name
 * @param {string} placeholder
 */
function field(draft, name, placeholder) {
  const type = (/** @type {FieldEvent} */ event) => draft.type(name, event.currentTarget.value);

  /** @param {KeyboardEvent} event */
  function applyOnEnter({ key, isComposing }) {
    if (key === 'Enter' && !isComposing) draft.apply();
  }

  return html`
    <label key=${name}>
      ${filterLabel(name)}
      <input name=${name} value=${draft.text(name)} placeholder=${placeholder} ...${VERBATIM}
        onInput=${type} onKeyDown=${applyOnEnter} onBlur=${() => draft.leaveField()} />
    </label>`;
}
