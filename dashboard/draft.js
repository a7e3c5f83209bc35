// What is typed into the filter's fields, until it goes into the address.

import { onAddressChange } from './address.js';
import { fieldToName, nameToField } from './input.js';
import { fieldToMoment, MOMENT_FILTERS, momentToField } from './moment.js';

export class Draft {
  /** @type {Map<string, string>} Only the fields that were edited, so that the others keep their exact values. */
  #typed = new Map();
  #isPressing = false;
  #isDue = false;
  #owner;
  #onApply;

  /**
   * @param {import('./address.js').Addressed} owner
   * @param {(filter: import('./api.js').Filter) => void} onApply
   */
  constructor(owner, onApply) {
    this.#owner = owner;
    this.#onApply = onApply;
    onAddressChange(owner, () => this.drop());
    owner.listen(document, 'mousedown', () => (this.#isPressing = true));
    // A browser's own menus swallow the mouseup.
    for (const type of ['mouseup', 'dragend', 'keydown']) owner.listen(document, type, () => this.#release());
  }

  /** The address's filter, with what has been typed since. */
  get filter() {
    const filter = { ...this.#owner.props.address.filter };
    for (const [name, text] of this.#typed) {
      const value = fieldToName(text);
      if (value === undefined) delete filter[name];
      else filter[name] = MOMENT_FILTERS.includes(name) ? fieldToMoment(value) : value;
    }
    return filter;
  }

  /** @param {string} name */
  text(name) {
    const applied = nameToField(this.#owner.props.address.filter[name]);
    return this.#typed.get(name) ?? (MOMENT_FILTERS.includes(name) ? momentToField(applied) : applied);
  }

  /** @param {string} name */
  isInUse(name) {
    return this.#typed.has(name) || name in this.#owner.props.address.filter;
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  type(name, text) {
    this.#typed.set(name, text);
    this.#owner.redraw();
  }

  apply() {
    const { filter } = this;
    this.drop();
    this.#onApply(filter);
  }

  /** If a field is left by a press, the new list waits for its end, or it could move the button from under the pointer. */
  leaveField() {
    if (this.#typed.size === 0) return;
    if (this.#isPressing) this.#isDue = true;
    else this.apply();
  }

  drop() {
    this.#typed.clear();
    this.#isDue = false;
    this.#owner.redraw();
  }

  #release() {
    this.#isPressing = false;
    if (this.#isDue) this.apply();
  }
}
