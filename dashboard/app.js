// The outermost view: keeps the overview fresh, and shows the page that the address asks for.

import { currentAddress, isHome, isSamePlace, onAddressChange, settleOn, takeLinkToken, urlOf } from './address.js';
import { readOverview } from './api.js';
import { entriesOf } from './entries.js';
import { Feed } from './feed.js';
import { sentence } from './format.js';
import { bareFrame, frame } from './frame.js';
import { Freshness } from './freshness.js';
import { homePage } from './home.js';
import { h, html } from './html.js';
import { InboxPage } from './inbox.js';
import { Notices } from './notices.js';
import { OutboxPage } from './outbox.js';
import { ApiError, token } from './request.js';
import { SignIn } from './sign-in.js';
import { problemCard } from './verdict.js';
import { View } from './view.js';

/**
 * @import { Address, Place } from './address.js'
 * @import { Overview } from './api.js'
 * @import { Verdict } from './findings.js'
 * @typedef {object} Relay What every page knows.
 * @property {Overview} overview The last one that was read.
 * @property {Verdict | null} outage Why it is out of date.
 * @property {Address} address
 * @property {Freshness} freshness
 * @property {Notices} notices
 */

const INTERVAL_MS = 2000;
const UNREAD_INTERVAL_MS = 300;
// A tab in the background has only its title to keep true.
const HIDDEN_INTERVAL_MS = 30_000;

/** @extends {View<{}>} */
export class App extends View {
  #freshness = new Freshness();
  #notices = new Notices(this);
  #isLocked = false;
  #wasTokenRefused = false;
  /** @type {string | null} What kept the page from being drawn. */
  #fault = null;
  /** @type {Place | null | undefined} Null for the first page, and undefined before any. */
  #drawnPlace;
  /** @type {Feed<Overview>} */
  #overview;

  /** @param {{}} props */
  constructor(props) {
    super(props);
    const linked = takeLinkToken();
    if (linked) token.set(linked);
    this.#overview = new Feed(this, readOverview, {
      intervalMs: () => this.#interval(),
      runsHidden: true,
      onAnswer: (answer) => this.#take(answer),
    });
    this.listen(window, 'hashchange', () => this.#signIn(takeLinkToken()));
    onAddressChange(this, () => this.redraw());
  }

  /** @returns {number | null} */
  #interval() {
    if (this.#isLocked && !token.get()) return null;
    const { value, error } = this.#overview;
    const listed = value && !error ? [...value.outboxes, ...value.inboxes] : [];
    if (listed.some((own) => !own.status && own.error === null)) return UNREAD_INTERVAL_MS;
    return document.hidden ? HIDDEN_INTERVAL_MS : INTERVAL_MS;
  }

  /** @param {Overview | ApiError} answer */
  #take(answer) {
    this.#isLocked = answer instanceof ApiError && answer.status === 401;
    if (!(answer instanceof ApiError)) this.#freshness.note(answer);
    if (!this.#isLocked) return;
    this.#wasTokenRefused = Boolean(token.get());
    token.forget();
    this.#overview.value = null;
  }

  /** @param {string} given */
  #signIn(given) {
    if (!given) return;
    token.set(given);
    this.#wasTokenRefused = false;
    this.#overview.restart();
  }

  /** @param {Overview} overview */
  #place(overview) {
    const address = currentAddress();
    const entries = entriesOf(overview);
    if (address.place || (isHome(address) && entries.length !== 1)) return address.place;
    return entries[0]?.place ?? null;
  }

  /**
   * A page that stopped halfway would go on saying "Live".
   * @param {unknown} error
   */
  componentDidCatch(error) {
    reportError(error);
    this.#fault = String(error);
    this.redraw();
  }

  componentDidUpdate() {
    const overview = this.#overview.value;
    if (!overview) return;
    const place = this.#place(overview);
    const left = this.#drawnPlace;
    this.#drawnPlace = place;
    if (place && !currentAddress().place && entriesOf(overview).length > 1) settleOn(place);
    if (left !== undefined && !isSamePlace(left, place)) focusPage(left);
  }

  render() {
    if (this.#fault !== null) return problemPage('The page has failed', `Reload it. ${sentence(this.#fault)}`);
    if (this.#isLocked) {
      const form = h(SignIn, { wasRefused: this.#wasTokenRefused, onToken: (given) => this.#signIn(given) });
      return bareFrame('Sign in', form);
    }
    const { value: overview, error } = this.#overview;
    const outage = error && outageOf(error);
    if (!overview) return outage ? problemPage(outage.title, outage.advice) : bareFrame('', null);
    const relay = { overview, outage, address: currentAddress(), freshness: this.#freshness, notices: this.#notices };
    return html`${page(relay, this.#place(overview))}${this.#notices.content()}`;
  }
}

/**
 * @param {Relay} relay
 * @param {Place | null} place
 */
function page(relay, place) {
  if (!place) return homePage(relay);
  const { kind, name } = place;
  const { outboxes, inboxes } = relay.overview;
  const key = urlOf(place);
  const outbox = kind === 'outbox' && outboxes.find((own) => own.name === name);
  if (outbox) return h(OutboxPage, { key, relay, place, listed: outbox });
  const inbox = kind === 'inbox' && inboxes.find((own) => own.queue === name);
  if (inbox) return h(InboxPage, { key, relay, place, listed: inbox });
  const title = `There is no ${kind} “${name}”`;
  const advice = `This relay has no ${kind} of that name in its settings.`;
  const entries = entriesOf(relay.overview);
  return frame({ relay, place, entries, verdicts: [{ tone: 'bad', title, advice }], title: [title], isLive: true });
}

/**
 * For when there is nothing else to tell.
 * @param {string} title
 * @param {string} advice
 */
function problemPage(title, advice) {
  return bareFrame(title, html`<main id="main">${problemCard(title, advice)}</main>`, 'No data');
}

/**
 * @param {ApiError} error
 * @returns {Verdict}
 */
function outageOf({ status, message }) {
  // A proxy in front of the relay may refuse reads.
  if (status === 403) return { tone: 'bad', title: 'Access is refused', advice: sentence(message) };
  const advice = `${sentence(message)} This page keeps trying; other instances may still be delivering.`;
  return { tone: 'bad', title: 'The relay cannot be reached', advice };
}

/**
 * On the first page it is the line of the page that was left, so that a long list keeps one's place.
 * @param {Place | null} left
 */
function focusPage(left) {
  const line = document.querySelector(`#home-body a[href="${CSS.escape(urlOf(left))}"]`);
  const target = line ?? document.getElementById('headline');
  if (target instanceof HTMLElement) target.focus();
}
