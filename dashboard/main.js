// Starts the page: signs in, picks the outbox, and keeps every part fresh.

import { createActions } from './actions.js';
import { ApiError, instance, orError, outboxApi, token } from './api.js';
import { detailView } from './detail.js';
import { byId, byIdAs, element, onSubmit, update } from './dom.js';
import { failuresView } from './failures.js';
import { capitalized, clock } from './format.js';
import { extendCharts, showBacklog, showHealth, showInboxes, showProblem, showWaiting } from './overview.js';
import { rowsView } from './rows.js';

/** @import { Instance, OutboxHealth } from './api.js' */

const STATUS_INTERVAL_MS = 2000;
const LIST_INTERVAL_MS = 5000;
// A large backlog is slow to count, and watching it must not keep the database busy.
const REST_PER_WORK = 4;
const MAX_REST_MS = 30_000;
const OVERDUE_MS = 4000;

const wantedName = new URLSearchParams(location.search).get('outbox');
/** @type {ReturnType<typeof openOutbox> | undefined} */
let outbox;
let isLocked = false;
/** @type {number | undefined} */
let lastHeardAt;

/** @param {string} name */
function openOutbox(name) {
  const api = outboxApi(name);
  const actions = createActions(api, () => [refreshStatus(), refreshLists()]);
  const detail = detailView(api, actions);
  const rows = rowsView(api, actions, detail.open);
  const failures = failuresView(api, actions, rows.show);
  const refreshLists = poll(LIST_INTERVAL_MS, () => Promise.all([failures.refresh(), rows.refresh(), detail.refresh()]));
  let isPaused = false;
  let lastCounts = '';
  byId('pause').addEventListener('click', () => (isPaused ? actions.resume() : actions.pause()));
  refreshLists();

  async function readStatus() {
    const status = await orError(api.status());
    if (status instanceof ApiError) return status;
    isPaused = status.paused;
    update(byId('pause'), isPaused ? 'Resume' : 'Pause');
    byId('pause').classList.toggle('primary', isPaused);
    showBacklog(status, (state) => rows.show({ state }));
    // Lists that lag behind these figures would contradict them. Unsent rows change all the time.
    const counts = [status.dead, status.resend, status.held, status.paused].join();
    if (lastCounts && counts !== lastCounts) refreshLists();
    lastCounts = counts;
    return status;
  }

  return { name, readStatus };
}

async function refreshOverview() {
  const relay = await orError(instance());
  if (relay instanceof ApiError && relay.status === 401) return askForToken();
  byId('sign-in').hidden = true;
  byId('sign-out').hidden = !token.get();
  byId('main').hidden = false;
  byId('inboxes').classList.toggle('stale', relay instanceof ApiError);
  if (relay instanceof ApiError) return showUnreachable(relay);

  const name = outbox?.name ?? wantedName ?? relay.outboxes[0]?.name;
  const own = relay.outboxes.find((candidate) => candidate.name === name);
  showInstance(relay, own);
  if (name !== undefined && !own) {
    showProblem(`There is no outbox “${name}”`, 'This relay has no outbox of that name in its settings.');
    return showFreshness(false);
  }
  if (own) outbox ??= openOutbox(own.name);
  const status = (await outbox?.readStatus()) ?? null;
  showHealth(relay, own, status);
  extendCharts(status instanceof ApiError ? null : status);
  showFreshness(!(status instanceof ApiError));
  if (status && !(status instanceof ApiError)) byId('outbox').hidden = byId('pause').hidden = false;
}

/**
 * @param {Instance} relay
 * @param {OutboxHealth | undefined} chosen
 */
function showInstance({ outboxes, inboxes, version }, chosen) {
  const link = (/** @type {OutboxHealth} */ { name, database_up, broker_up, broker_blocked, stalled }) => {
    const isConnected = database_up && broker_up && !broker_blocked;
    const attributes = { href: `?${new URLSearchParams({ outbox: name })}`, 'aria-current': String(name === chosen?.name) };
    return element('a', attributes, name, (!isConnected || stalled !== null) && element('span', { class: 'badge dead' }, isConnected ? 'stalled' : 'down'));
  };
  byId('picker').hidden = outboxes.length <= (chosen ? 1 : 0);
  update(byId('picker'), ...outboxes.map(link));
  update(byId('version'), `outbox-relay ${version}`);
  showInboxes(inboxes);
  if (chosen && outboxes.length > 1) document.title = `${chosen.name} · Outbox Relay`;
}

/** @param {ApiError} error */
function showUnreachable({ status, message }) {
  if (status === 403) showProblem('Access is refused', `${capitalized(message)}.`);
  else showProblem('The relay cannot be reached', `${capitalized(message)}. This page keeps trying; other instances may still be delivering.`);
  extendCharts(null);
  showFreshness(false);
}

/** @param {boolean} isLive */
function showFreshness(isLive) {
  if (isLive) lastHeardAt = Date.now();
  const staleText = lastHeardAt ? `Stale since ${clock(lastHeardAt)}` : 'No data';
  byId('freshness').className = `light ${isLive ? 'good' : 'warning'}`;
  update(byId('freshness'), isLive ? 'Live' : staleText);
  byId('states').classList.toggle('stale', !isLive);
}

function askForToken() {
  isLocked = true;
  update(byId('sign-in-error'), token.get() && 'The relay did not accept that token.');
  token.forget();
  for (const dialog of document.querySelectorAll('dialog')) dialog.close();
  for (const id of ['main', 'picker', 'pause', 'sign-out']) byId(id).hidden = true;
  update(byId('freshness'));
  byId('sign-in').hidden = false;
  byIdAs('token', HTMLInputElement).select();
}

/**
 * Repeats the work while the page is in view, never twice at a time.
 * @param {number} intervalMs
 * @param {() => Promise<unknown>} work
 * @returns {() => Promise<void>} Starts the next round early.
 */
function poll(intervalMs, work) {
  let timer = 0;
  let isBusy = false;
  let isWantedAgain = false;
  return async function run() {
    clearTimeout(timer);
    isWantedAgain = isBusy;
    if (isBusy) return;
    isBusy = true;
    const startedAt = performance.now();
    try {
      if (!document.hidden && !isLocked) await work();
    } finally {
      isBusy = false;
      const rest = Math.min((performance.now() - startedAt) * REST_PER_WORK, MAX_REST_MS);
      timer = setTimeout(run, isWantedAgain ? rest : Math.max(intervalMs, rest));
    }
  };
}

const refreshStatus = poll(STATUS_INTERVAL_MS, async () => {
  // A silent database makes a request hang, and meanwhile the figures must not pass for live.
  const overdue = setTimeout(() => {
    showFreshness(false);
    showWaiting();
  }, OVERDUE_MS);
  await refreshOverview().finally(() => clearTimeout(overdue));
});

onSubmit('sign-in', () => {
  token.set(byIdAs('token', HTMLInputElement).value.trim());
  isLocked = false;
  refreshStatus();
});
byId('sign-out').addEventListener('click', () => {
  token.forget();
  location.reload();
});
document.addEventListener('visibilitychange', () => {
  if (document.hidden) extendCharts(null);
  else refreshStatus();
});
refreshStatus();
