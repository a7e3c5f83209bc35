// When each page's figures were last known to be true. No page keeps this, or following a link would move it.

import { isSamePlace, urlOf } from './address.js';
import { entriesOf } from './entries.js';
import { clock } from './format.js';

/** @import { Place } from './address.js' */

export class Freshness {
  /** @type {Map<string, number>} */
  #times = new Map();
  /** @type {Place | null} One whose own page cannot read it. The overview takes some seconds longer to notice. */
  doubted = null;

  /** @param {import('./api.js').Overview} overview One that has just come. */
  note(overview) {
    const now = Date.now();
    this.#times.set(urlOf(null), now);
    for (const { place, isReadable } of entriesOf(overview)) {
      if (isReadable && !isSamePlace(place, this.doubted)) this.#times.set(urlOf(place), now);
    }
  }

  /** @param {Place | null} place Null for the first page. */
  staleText(place) {
    const time = this.#times.get(urlOf(place));
    return time === undefined ? 'No data' : `Stale since ${clock(time)}`;
  }
}
