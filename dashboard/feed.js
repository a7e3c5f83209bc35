// Reads something for a view, again and again, and never twice at a time.

import { ApiError, orError } from './request.js';

/**
 * @template Value
 * @typedef {object} Pace
 * @property {() => number | null} [intervalMs] Without one, it reads again only on a restart.
 * @property {boolean} [runsHidden] Whether it goes on while the tab is in the background.
 * @property {(answer: Value | ApiError) => void} [onAnswer]
 */

// A large backlog is slow to count, and watching it must not keep the database busy.
const REST_PER_WORK = 4;
const MAX_REST_MS = 30_000;

/** @template Value */
export class Feed {
  /** @type {Value | null} The last one that was read. */
  value = null;
  /** @type {ApiError | null} Why the last read failed. */
  error = null;
  /** @type {AbortController | null} */
  #reading = null;
  #cancelRest = () => {};
  #isWantedAgain = false;
  #owner;
  #read;
  #pace;

  /**
   * Starts at once, and ends with its owner.
   * @param {import('./view.js').Owner} owner
   * @param {(signal: AbortSignal) => Promise<Value>} read
   * @param {Pace<Value>} [pace]
   */
  constructor(owner, read, pace = {}) {
    this.#owner = owner;
    this.#read = read;
    this.#pace = pace;
    owner.atEnd(() => this.#reading?.abort());
    owner.listen(document, 'visibilitychange', () => document.hidden || this.hurry());
    this.#run();
  }

  get isReading() {
    return this.#reading !== null;
  }

  /** Brings the next read forward. One that is under way may finish, or a slow one never would. */
  hurry() {
    if (this.#interval() === null) return;
    if (this.isReading) this.#isWantedAgain = true;
    else this.#run();
  }

  /** Reads now. One that is under way is out of date, and is given up. */
  restart() {
    this.#run();
    this.#owner.redraw();
  }

  /** Restarts for another subject, of which the last answer says nothing. */
  reset() {
    this.value = null;
    this.error = null;
    this.restart();
  }

  #interval() {
    return this.#pace.intervalMs?.() ?? null;
  }

  async #run() {
    this.#cancelRest();
    this.#reading?.abort();
    if (this.#owner.life.aborted) return;
    const reading = new AbortController();
    this.#reading = reading;
    this.#isWantedAgain = false;
    const startedAt = performance.now();
    try {
      const answer = await orError(this.#read(reading.signal));
      if (!reading.signal.aborted) this.#take(answer);
    } finally {
      // Whatever gave this read up has taken over, or has ended the feed.
      if (!reading.signal.aborted) this.#rest(performance.now() - startedAt);
    }
  }

  /** @param {Value | ApiError} answer */
  #take(answer) {
    this.error = answer instanceof ApiError ? answer : null;
    if (!(answer instanceof ApiError)) this.value = answer;
    this.#pace.onAnswer?.(answer);
  }

  /** @param {number} workMs */
  #rest(workMs) {
    this.#reading = null;
    this.#owner.redraw();
    const intervalMs = this.#interval();
    if (intervalMs === null) return;
    const restMs = Math.min(workMs * REST_PER_WORK, MAX_REST_MS);
    const delayMs = this.#isWantedAgain ? Math.min(intervalMs, restMs) : Math.max(intervalMs, restMs);
    this.#cancelRest = this.#owner.after(delayMs, () => {
      if (this.#pace.runsHidden || !document.hidden) this.#run();
    });
  }
}
