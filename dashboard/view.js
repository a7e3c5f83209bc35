// A part of the page that owns all that it starts.

import { Component } from './html.js';

/**
 * Listeners, timers, requests and changes of the address all take a view's `life`, which ends before its elements are
 * removed. A view of something else has another `key`, and so is a new view with nothing of the last.
 * @template Props
 * @extends {Component<Props>}
 */
export class View extends Component {
  #end = new AbortController();
  life = this.#end.signal;

  componentWillUnmount() {
    this.#end.abort();
  }

  /** @returns {import('./html.js').Content} */
  render() {
    return null;
  }

  redraw() {
    if (!this.life.aborted) this.forceUpdate();
  }

  /**
   * Listens in the capture phase, and so ahead of the elements' own handlers.
   * @param {EventTarget} target
   * @param {string} type
   * @param {(event: Event) => unknown} listener
   */
  listen(target, type, listener) {
    target.addEventListener(type, listener, { signal: this.life, capture: true });
  }

  /**
   * @param {number} delayMs
   * @param {() => unknown} work
   * @returns {() => void} Calls it off.
   */
  after(delayMs, work) {
    const cancel = () => {
      clearTimeout(timer);
      this.life.removeEventListener('abort', cancel);
    };
    const timer = setTimeout(() => {
      cancel();
      work();
    }, delayMs);
    if (this.life.aborted) cancel();
    else this.life.addEventListener('abort', cancel);
    return cancel;
  }

  /** @param {() => unknown} work */
  atEnd(work) {
    this.life.addEventListener('abort', work);
  }
}

/** @typedef {Pick<View<unknown>, 'life' | 'redraw' | 'listen' | 'after' | 'atEnd'>} Owner */
