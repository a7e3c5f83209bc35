// Keeps the focus in a list that is sorted anew, since an element loses it when it is moved.

import { h } from './html.js';
import { View } from './view.js';

/** @import { Content } from './html.js' */

/** @param {Content} lines */
export const keepingFocus = (lines) => h(FocusKeeper, { lines });

/** @typedef {{lines: Content}} FocusKeeperProps */

/** @extends {View<FocusKeeperProps>} */
class FocusKeeper extends View {
  getSnapshotBeforeUpdate() {
    return document.activeElement;
  }

  /**
   * @param {unknown} _props
   * @param {unknown} _state
   * @param {Element | null} focused
   */
  componentDidUpdate(_props, _state, focused) {
    const isLost = document.activeElement === document.body;
    if (isLost && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  }

  render() {
    return this.props.lines;
  }
}
