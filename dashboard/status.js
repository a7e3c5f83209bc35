// A page's own reading of its table's status, which is newer than the overview's.

import { Series } from './chart.js';
import { Feed } from './feed.js';
import { ApiError } from './request.js';
import { backlogOf } from './states.js';

/**
 * @import { Listed } from './api.js'
 * @import { PageProps, Table } from './table.js'
 */
/**
 * @template Status
 * @typedef {object} Reader What is particular to one kind of table.
 * @property {(status: Status) => number} oldestSeconds
 * @property {(status: Status) => unknown[]} listedFigures Those that the lists must keep up with.
 * @property {(status: Status | null) => void} [onReading]
 */

const INTERVAL_MS = 2000;
const OVERDUE_MS = 4000;

/** @template {object} Status */
export class StatusWatch {
  backlog = new Series();
  age = new Series();
  /** @type {Status | ApiError | null} Null while there is none to trust. */
  #reading = null;
  #isOverdue = false;
  #wasReadable = true;
  #figures = '';
  /** @type {Feed<Status>} */
  #feed;
  #page;
  #table;
  #reader;

  /**
   * @param {import('./view.js').Owner & {props: PageProps<Listed>}} page
   * @param {Table} table
   * @param {Reader<Status>} reader
   */
  constructor(page, table, reader) {
    this.#page = page;
    this.#table = table;
    this.#reader = reader;
    this.#feed = new Feed(page, (signal) => this.#read(signal), {
      intervalMs: () => INTERVAL_MS,
      onAnswer: (answer) => this.#hear(answer),
    });
    table.onAction(page, () => this.#feed.restart());
    page.listen(document, 'visibilitychange', () => document.hidden && this.#take(null));
    page.atEnd(() => (page.props.relay.freshness.doubted = null));
  }

  /** @returns {Status | null} */
  get current() {
    return this.#reading instanceof ApiError ? null : this.#reading;
  }

  /** The last that was read, however old. */
  get last() {
    return this.#feed.value;
  }

  get isInDoubt() {
    return this.#isOverdue || this.#reading instanceof ApiError;
  }

  /**
   * Brings the overview's line up to date.
   * @template {Listed} Own
   * @param {Own} listed
   * @returns {Own}
   */
  freshen(listed) {
    const reading = this.#reading;
    if (reading instanceof ApiError) return { ...listed, status: null, error: reading.message };
    return reading && !document.hidden ? { ...listed, status: reading, error: null } : listed;
  }

  /** After an outage the next read is far off, since the last one took so long. The overview knows sooner. */
  followOverview() {
    const { relay, listed } = this.#page.props;
    const isReadable = !relay.outage && listed.error === null;
    if (isReadable !== this.#wasReadable) this.#feed.hurry();
    this.#wasReadable = isReadable;
  }

  /**
   * A silent database makes a request hang, and meanwhile the figures must not pass for live.
   * @param {AbortSignal} signal
   * @returns {Promise<Status>}
   */
  #read(signal) {
    const cancel = this.#page.after(OVERDUE_MS, () => {
      this.#isOverdue = true;
      this.#take(null);
    });
    return this.#table.api.status(signal).finally(cancel);
  }

  /** @param {Status | ApiError} answer */
  #hear(answer) {
    this.#isOverdue = false;
    this.#take(answer);
    const figures = answer instanceof ApiError ? 'unknown' : this.#reader.listedFigures(answer).join();
    if (this.#figures && figures !== this.#figures) this.#table.hurryLists();
    this.#figures = figures;
  }

  /** @param {Status | ApiError | null} reading */
  #take(reading) {
    this.#reading = reading;
    const status = this.current;
    this.backlog.add(status && backlogOf(this.#table.states, /** @type {Record<string, number>} */ (status)));
    this.age.add(status && this.#reader.oldestSeconds(status));
    this.#reader.onReading?.(status);
    this.#page.props.relay.freshness.doubted = this.isInDoubt ? this.#table.place : null;
    this.#page.redraw();
  }
}
