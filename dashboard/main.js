// Starts the dashboard: keeps the overview fresh, and shows the page that the address asks for.

import { ApiError, orError, overview, token } from './api.js';
import { byId, byIdAs, onSubmit, update } from './dom.js';
import { entriesOf } from './entries.js';
import { capitalized } from './format.js';
import { homePage } from './home.js';
import { inboxPage } from './inbox.js';
import { showFreshness, showLinks, showTitle } from './masthead.js';
import { outboxPage } from './outbox.js';
import { poll } from './poll.js';
import { dismissQuestion } from './question.js';
import { showVerdict } from './verdict.js';
import * as view from './view.js';

/**
 * @import { Overview } from './api.js'
 * @typedef {{show: (overview: Overview) => void, showUnreachable: () => void}} Page
 */

const PAGES = { outbox: outboxPage, inbox: inboxPage };
const INTERVAL_MS = 2000;
const UNREAD_INTERVAL_MS = 300;
// A tab in the background has only its title to keep true.
const HIDDEN_INTERVAL_MS = 30_000;

/** @type {Overview | undefined} The last one that was read. */
let known;
/** @type {ApiError | null} Why it is out of date. */
let failure = null;
/** @type {{place: view.Place | null, page: Page, life: AbortController} | undefined} */
let open;
let isLocked = false;

function show() {
  if (isLocked) return;
  if (known) showPage(known);
  if (!failure) return;
  open?.page.showUnreachable();
  const cause = `${capitalized(failure.message)}.`;
  // A proxy in front of the relay may refuse reads.
  if (failure.status === 403) showProblem('Access is refused', cause);
  else showProblem('The relay cannot be reached', `${cause} This page keeps trying; other instances may still be delivering.`);
}

/** @param {Overview} relay */
function showPage(relay) {
  const entries = entriesOf(relay);
  const isAlone = entries.length === 1;
  const place = view.current().place ?? (isAlone || !view.isHome() ? (entries[0]?.place ?? null) : null);
  if (place && !view.current().place && !isAlone) return view.settleOn(place);
  update(byId('version'), `outbox-relay ${relay.version}`);
  if (place && !entries.some((entry) => view.isSamePlace(entry.place, place))) {
    closePage();
    showLinks(entries, place);
    return showProblem(`There is no ${place.kind} “${place.name}”`, `This relay has no ${place.kind} of that name in its settings.`);
  }
  const left = open;
  if (!open || !view.isSamePlace(open.place, place)) {
    closePage();
    const life = new AbortController();
    open = { place, life, page: place ? PAGES[place.kind](place.name, life.signal, show) : homePage(left?.place ?? null) };
    if (left) byId('headline').focus();
  }
  if (!failure || open !== left) open.page.show(relay);
}

function closePage() {
  open?.life.abort();
  open = undefined;
  byId('page').replaceChildren();
}

/**
 * For when there is nothing else to tell.
 * @param {string} title
 * @param {string} advice
 */
function showProblem(title, advice) {
  showVerdict([{ tone: 'bad', title, advice }]);
  showTitle(title);
  showFreshness(false);
}

function askForToken() {
  isLocked = true;
  update(byId('sign-in-error'), token.get() && 'The relay did not accept that token.');
  token.forget();
  dismissQuestion();
  closePage();
  for (const id of ['main', 'picker', 'sign-out']) byId(id).hidden = true;
  update(byId('freshness'));
  showTitle('Sign in');
  byId('sign-in').hidden = false;
  byIdAs('token', HTMLInputElement).select();
}

function interval() {
  if (!failure && known && [...known.outboxes, ...known.inboxes].some(({ status, error }) => !status && error === null)) return UNREAD_INTERVAL_MS;
  return document.hidden ? HIDDEN_INTERVAL_MS : INTERVAL_MS;
}

const refresh = poll(interval, async () => {
  if (isLocked && !token.get()) return;
  const tried = token.get();
  const answer = await orError(overview());
  // The refusal of an earlier token must not discard one that has come since.
  if (token.get() !== tried) return;
  if (answer instanceof ApiError && answer.status === 401) return askForToken();
  isLocked = false;
  byId('sign-in').hidden = true;
  byId('sign-out').hidden = !token.get();
  byId('main').hidden = false;
  [known, failure] = answer instanceof ApiError ? [known, answer] : [answer, null];
  show();
});

/** @param {string} given */
function signIn(given) {
  token.set(given);
  refresh();
}

onSubmit('sign-in', () => signIn(byIdAs('token', HTMLInputElement).value.trim()));
byId('sign-out').addEventListener('click', () => {
  token.forget();
  // Nothing that the token gave access to may stay in the page.
  location.reload();
});
document.addEventListener('visibilitychange', () => document.hidden || refresh());
view.onChange(dismissQuestion);
view.onChange(show);
view.onLinkToken(signIn);
refresh();
