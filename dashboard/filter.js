// The filter's fields.

import { filterLabel, filterValue } from './filter-facts.js';
import { capitalized } from './format.js';
import { html } from './html.js';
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
 * @param {() => void} clear
 */
export function filterForm(draft, states, impliedState, clear) {
  const { state, exact_error: exactError } = draft.filter;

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
    <form id="filter" class="filter" aria-label="Filter">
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
    <label>
      ${filterLabel(name)}
      <input name=${name} value=${draft.text(name)} placeholder=${placeholder} ...${VERBATIM}
        onInput=${type} onKeyDown=${applyOnEnter} onBlur=${() => draft.leaveField()} />
    </label>`;
}
