// What the parts of one outbox's or inbox's page share. All of it is bound to that place, and ends with that page.

import { movesWithin, onAddressChange } from './address.js';
import { tableApi } from './api.js';
import { Feed } from './feed.js';
import { orError } from './request.js';

/**
 * @import { Content } from './html.js'
 * @import { Outcome, Result } from './notices.js'
 * @import { Owner } from './view.js'
 */
/**
 * @template Listed
 * @typedef {{relay: import('./app.js').Relay, place: import('./address.js').Place, listed: Listed}} PageProps
 */

export const LIST_INTERVAL_MS = 5000;

export class Table {
  /** @type {Content} The one that is being asked. */
  question = null;
  #news = new EventTarget();
  #page;

  /**
   * @param {Owner & {props: PageProps<import('./api.js').Listed>}} page
   * @param {import('./states.js').States<string>} states
   */
  constructor(page, states) {
    this.#page = page;
    this.states = states;
    this.place = page.props.place;
    this.api = tableApi(this.place, page.life);
    this.moves = movesWithin(page.life);
    onAddressChange(page, () => this.withdraw());
  }

  get canAct() {
    return this.#page.props.relay.overview.user?.access !== 'read';
  }

  get retentionSeconds() {
    return this.#page.props.listed.retention_seconds ?? null;
  }

  get notices() {
    return this.#page.props.relay.notices;
  }

  /** @param {Content} question */
  ask(question) {
    this.question = question;
    this.#page.redraw();
  }

  withdraw() {
    this.ask(null);
  }

  /**
   * Refreshes the page whatever the outcome, since a failure too says that it is out of date.
   * @param {() => Promise<Result>} deed
   * @returns {Promise<Outcome>}
   */
  change(deed) {
    return orError(deed()).finally(() => this.#news.dispatchEvent(new Event('action')));
  }

  /** @param {() => Promise<Result>} deed */
  changeUnasked(deed) {
    return this.notices.follow(this.place, this.change(deed));
  }

  /**
   * @param {Owner} owner
   * @param {() => unknown} listener
   */
  onAction(owner, listener) {
    owner.listen(this.#news, 'action', listener);
  }

  /** For when the figures have changed, which the lists would contradict if they lagged behind. */
  hurryLists() {
    this.#news.dispatchEvent(new Event('figures'));
  }

  /**
   * A feed that also follows this table's actions and figures.
   * @template Value
   * @param {Owner} owner
   * @param {(signal: AbortSignal) => Promise<Value>} read
   * @param {import('./feed.js').Pace<Value>} [pace]
   */
  feed(owner, read, pace) {
    const feed = new Feed(owner, read, { intervalMs: () => LIST_INTERVAL_MS, ...pace });
    this.onAction(owner, () => feed.restart());
    owner.listen(this.#news, 'figures', () => feed.hurry());
    return feed;
  }
}
