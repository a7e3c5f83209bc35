// A modal dialog, which is open for exactly as long as it is drawn.

import { html } from './html.js';
import { View } from './view.js';

/**
 * @typedef {object} Props
 * @property {Record<string, string>} attributes
 * @property {() => unknown} onDismiss
 * @property {boolean} [closesOnBackdrop]
 * @property {import('./html.js').Content} content
 */

/** @extends {View<Props>} */
export class Dialog extends View {
  /** @type {{current: HTMLDialogElement | null}} */
  #element = { current: null };

  componentDidMount() {
    const dialog = this.#element.current;
    if (!dialog) return;
    dialog.showModal();
    this.listen(dialog, 'cancel', (event) => {
      event.preventDefault();
      this.props.onDismiss();
    });
    // A browser may close a dialog without asking.
    this.listen(dialog, 'close', () => this.props.onDismiss());
    // Unlike its removal, this gives the focus back.
    this.atEnd(() => dialog.close());
  }

  /** @param {PointerEvent} event */
  #press = ({ clientX }) => {
    const left = this.#element.current?.getBoundingClientRect().left ?? 0;
    if (this.props.closesOnBackdrop && clientX < left) this.props.onDismiss();
  };

  render() {
    const { attributes, content } = this.props;
    return html`<dialog ref=${this.#element} ...${attributes} onPointerDown=${this.#press}>${content}</dialog>`;
  }
}
