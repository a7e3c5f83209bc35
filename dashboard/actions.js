// Replay, discard, pause and resume: asks first where it matters, and tells the outcome.

import { ApiError, orError } from './api.js';
import { button, byId, byIdAs, element, onSubmit, update } from './dom.js';
import { capitalized, count, counted, fieldToName, nameToField } from './format.js';

/**
 * @import { Choice, Filter, OutboxApi, Row } from './api.js'
 * @typedef {ReturnType<typeof createActions>} Actions
 * @typedef {() => Promise<string>} Deed Gives the sentence that tells its outcome.
 * @typedef {{title: string, body: Node[], verb: string, isDangerous?: boolean, deed: Deed}} Question
 */

const TOAST_MS = 8000;
const DISCARD_EFFECT = 'Discarded rows are not sent, and no longer hold back their keys. Nothing is deleted, and a replay brings them back.';

/** @type {Record<string, string>} */
const REPLAY_WARNINGS = {
  delivered: 'The broker has confirmed this before, so consumers will get it again.',
  scheduled: 'This drops the schedule.',
};

/**
 * @param {OutboxApi} api
 * @param {() => unknown} onChange
 */
export function createActions(api, onChange) {
  const dialog = byIdAs('question', HTMLDialogElement);
  const [confirm, cancel] = [byIdAs('confirm', HTMLButtonElement), byIdAs('cancel', HTMLButtonElement)];
  /** @type {Question | undefined} */
  let asked;

  /** @param {Question} question */
  function ask(question) {
    if (dialog.open) return;
    asked = question;
    update(byId('question-title'), question.title);
    byId('question-body').replaceChildren(...question.body);
    update(byId('question-error'));
    update(confirm, question.verb);
    confirm.className = question.isDangerous ? 'primary danger' : 'primary';
    dialog.showModal();
  }

  async function answerYes() {
    if (!asked) return;
    const { deed, verb } = asked;
    confirm.disabled = cancel.disabled = true;
    update(confirm, 'Working…');
    const outcome = await orError(deed());
    confirm.disabled = cancel.disabled = false;
    update(confirm, verb);
    // The question stays open after a failure, so that what was typed can be corrected.
    if (outcome instanceof ApiError && dialog.open) {
      update(byId('question-error'), failureText(outcome));
    } else {
      dialog.close();
      tell(outcome);
    }
    onChange();
  }

  /** @param {Deed} deed */
  async function perform(deed) {
    tell(await orError(deed()));
    onChange();
  }

  /**
   * @param {'replay' | 'discard'} action
   * @param {object} fields
   */
  async function amend(action, fields) {
    const { matched, changed } = await api.amend(action, fields);
    const rest = changed < matched ? ` ${count(matched - changed)} had been delivered or changed in the meantime.` : '';
    return `${capitalized(action)}ed ${counted(changed, 'row')}.${rest}`;
  }

  /**
   * @param {string} subject
   * @param {Choice} choice
   * @param {{state?: string, exchange?: string, routing_key?: string}} shared What the rows have in common.
   * @param {Node[]} scope
   */
  function askReplay(subject, choice, shared, scope) {
    const exchange = nameField('Send to exchange', shared.exchange);
    const routingKey = nameField('With routing key', shared.routing_key);
    const effect = `Replayed rows are due at once, with fresh attempts and the same message id. ${REPLAY_WARNINGS[shared.state ?? ''] ?? ''}`;
    const hint = element('p', { class: 'hint' }, 'Edit these to correct the destination. "" is the default exchange, or no key.');
    ask({
      title: `Replay ${subject}?`,
      body: [element('p', {}, effect), ...scope, exchange.node, routingKey.node, hint],
      verb: 'Replay',
      deed: () => amend('replay', { ...choice, set_exchange: exchange.correction(), set_routing_key: routingKey.correction() }),
    });
  }

  /**
   * @param {string} subject
   * @param {Choice} choice
   * @param {Node[]} scope
   */
  function askDiscard(subject, choice, scope) {
    const body = [element('p', {}, DISCARD_EFFECT), ...scope];
    ask({ title: `Discard ${subject}?`, body, verb: 'Discard', isDangerous: true, deed: () => amend('discard', choice) });
  }

  /**
   * @param {'replay' | 'discard'} action
   * @param {Filter} filter
   */
  async function countThenAsk(action, filter) {
    tell('Counting the rows…');
    const trial = await orError(api.amend(action, { ...filter, dry_run: true }));
    if (trial instanceof ApiError) return showToast(`Cannot count the rows: ${trial.message}. Nothing was changed.`, true);
    if (trial.matched === 0) return tell('No row matches any more.');
    dismissToast();
    const subject = counted(trial.matched, 'row');
    if (action === 'replay') askReplay(subject, filter, filter, describe(filter));
    else askDiscard(subject, filter, describe(filter));
  }

  onSubmit('question-form', answerYes);
  cancel.addEventListener('click', () => dialog.close());
  dialog.addEventListener('cancel', (event) => {
    if (cancel.disabled) event.preventDefault();
  });

  return {
    replayNow: (/** @type {Row} */ row) => perform(() => amend('replay', { ids: [row.id_text] })),
    replayRow: (/** @type {Row} */ row) => askReplay(`row ${row.id_text}`, { ids: [row.id_text] }, row, []),
    discardRow: (/** @type {Row} */ row) => askDiscard(`row ${row.id_text}`, { ids: [row.id_text] }, []),
    replayMatching: (/** @type {Filter} */ filter) => countThenAsk('replay', filter),
    discardMatching: (/** @type {Filter} */ filter) => countThenAsk('discard', filter),
    resume: () => perform(() => api.setPaused(false).then(() => 'Publishing is resumed.')),
    pause: () =>
      ask({
        title: 'Pause publishing?',
        body: [element('p', {}, 'Every instance stops sending from this outbox until someone resumes it. Applications can still insert rows.')],
        verb: 'Pause',
        deed: () => api.setPaused(true).then(() => 'Publishing is paused.'),
      }),
  };
}

/**
 * @param {string} label
 * @param {string | undefined} current Undefined if the rows may differ in it.
 */
function nameField(label, current) {
  const input = element('input', { value: nameToField(current), placeholder: 'unchanged', autocapitalize: 'off', spellcheck: 'false' });
  const initial = input.value;
  return {
    node: element('label', {}, label, input),
    correction: () => (input.value === initial ? undefined : fieldToName(input.value)),
  };
}

/** @param {Filter} filter */
function describe(filter) {
  const conditions = Object.entries(filter).flatMap(([name, value]) => [
    element('dt', {}, name === 'error' ? 'Error contains' : capitalized(name.replace('_', ' '))),
    element('dd', { class: 'name clamped' }, nameToField(value)),
  ]);
  return [
    element('dl', { class: 'facts scope' }, ...conditions),
    element('p', { class: 'hint' }, 'Rows that come to match before you confirm are included.'),
  ];
}

/** @param {ApiError} error */
function failureText({ status, message }) {
  const wasRefused = status >= 400 && status < 500;
  return `${capitalized(message)}.${wasRefused ? '' : ' The change may have been made in part or in full; check before you repeat it.'}`;
}

let toastTimer = 0;

/** @param {string | ApiError} outcome */
function tell(outcome) {
  if (outcome instanceof ApiError) showToast(failureText(outcome), true);
  else showToast(outcome, false);
}

/**
 * @param {string} text
 * @param {boolean} isError If so, it stays until it is dismissed.
 */
function showToast(text, isError) {
  dismissToast();
  update(byId('toast'), element('span', { class: isError ? 'error' : '' }, text), button({ class: 'link' }, dismissToast, 'Dismiss'));
  if (!isError) toastTimer = setTimeout(dismissToast, TOAST_MS);
}

function dismissToast() {
  clearTimeout(toastTimer);
  update(byId('toast'));
}
