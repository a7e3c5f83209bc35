// Asks before a change, and shows its progress.

import { Dialog } from './dialog.js';
import { Feed } from './feed.js';
import { count, placeName } from './format.js';
import { h, html } from './html.js';
import { failureText } from './notices.js';
import { button } from './parts.js';
import { ApiError } from './request.js';
import { View } from './view.js';

/**
 * @import { Running } from './api.js'
 * @import { Content } from './html.js'
 * @import { Outcome, Result } from './notices.js'
 * @import { Table } from './table.js'
 * @typedef {object} Wording
 * @property {string} title
 * @property {Content} body
 * @property {string} verb
 * @property {boolean} [isDangerous]
 * @property {(typed: FormData) => Promise<Result>} deed
 * @property {(running: Running) => boolean} [isOwn] Finds its progress among what the relay is running.
 * @property {() => unknown} [onDone] Called only if the question is still on show.
 */

const PROGRESS_INTERVAL_MS = 300;

/**
 * The dialog of every question, which names its outbox or inbox.
 * @param {Table} table
 * @param {string} title
 * @param {Content} body
 * @param {(typed: FormData) => unknown} [onSubmit]
 */
export function questionDialog(table, title, body, onSubmit) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function submit(event) {
    event.preventDefault();
    onSubmit?.(new FormData(event.currentTarget));
  }
  const content = html`
    <form onSubmit=${submit}>
      <header><p id="question-place" class="place">${placeName(table.place)}</p><h2>${title}</h2></header>
      ${body}
    </form>`;
  const attributes = { class: 'question', 'aria-label': title, 'aria-describedby': 'question-place' };
  return h(Dialog, { attributes, content, onDismiss: () => table.withdraw() });
}

/**
 * @param {Table} table
 * @param {Record<string, unknown>} [attributes]
 */
export const cancelButton = (table, attributes) => button('Cancel', () => table.withdraw(), attributes);

/** @typedef {Wording & {table: Table, recount?: () => unknown}} QuestionProps */

/** @extends {View<QuestionProps>} */
export class Question extends View {
  /** @type {Promise<Outcome> | null} */
  #pending = null;
  /** @type {ApiError | null} */
  #failure = null;
  /** @type {{current: HTMLButtonElement | null}} */
  #leave = { current: null };

  componentDidMount() {
    const { table } = this.props;
    // Closing cannot call a change back, so its outcome must still be told.
    this.atEnd(() => this.#pending && table.notices.follow(table.place, this.#pending));
  }

  /** @param {FormData} typed */
  async #confirm(typed) {
    const { table, deed, onDone } = this.props;
    if (this.#pending || this.#isOutdated) return;
    this.#pending = table.change(() => deed(typed));
    this.#failure = null;
    this.#leave.current?.focus();
    this.redraw();
    const outcome = await this.#pending;
    if (this.life.aborted) return;
    this.#pending = null;
    // The question stays open after a failure, so that what was typed can be corrected.
    if (outcome instanceof ApiError) {
      this.#failure = outcome;
      return this.redraw();
    }
    table.withdraw();
    table.notices.tell(table.place, outcome);
    onDone?.();
  }

  /** Asking the same again could only be refused again. */
  get #isOutdated() {
    return this.#failure?.status === 409;
  }

  render() {
    const { table, title, body, verb, isDangerous, isOwn, recount } = this.props;
    const isWorking = this.#pending !== null;
    const tone = isDangerous ? 'primary danger' : 'primary';
    const content = html`
      ${body}
      ${isWorking && h(Progress, { table, isOwn })}
      <p class="error lines" role="alert">${this.#failure && failureText(this.#failure)}</p>
      <div class="inline buttons">
        ${button(isWorking ? 'Hide' : 'Cancel', () => table.withdraw(), { autofocus: true, ref: this.#leave })}
        ${!this.#isOutdated && html`<button class=${tone} disabled=${isWorking}>${verb}</button>`}
        ${this.#isOutdated && recount && button('Count again', recount, { class: 'primary' })}
      </div>`;
    return questionDialog(table, title, content, (typed) => this.#confirm(typed));
  }
}

/** @typedef {{table: Table, isOwn: Wording['isOwn']}} ProgressProps */

/** @extends {View<ProgressProps>} */
class Progress extends View {
  /** @type {Running | undefined} */
  #own;
  #running = this.props.isOwn && new Feed(this, this.props.table.api.running, {
    intervalMs: () => PROGRESS_INTERVAL_MS,
    onAnswer: (answer) => {
      if (answer instanceof ApiError) return;
      // Behind a load balancer, only some answers come from the instance that does the work.
      this.#own = answer.actions.find((running) => this.props.isOwn?.(running)) ?? this.#own;
    },
  });

  render() {
    const own = this.#own;
    const error = this.#running?.error;
    const bar = own
      ? html`<progress key="known" aria-label="Progress" value=${own.done} max=${own.matched} />`
      : html`<progress key="unknown" aria-label="Progress" />`;
    return html`
      <div class="progress">
        ${bar}
        <span class="hint">${own ? `${count(own.done)} of ${count(own.matched)}` : 'Working…'}</span>
        ${error && html` <span class="hint">Cannot read the progress: ${error.message}.</span>`}
      </div>`;
  }
}
