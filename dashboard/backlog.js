// A table's backlog by state, and its trend.

import { Chart, roundUpCount, roundUpSeconds, Series } from './chart.js';
import { capitalized, compact, count, counted, duration } from './format.js';
import { h, html } from './html.js';

/**
 * @import { Scale } from './chart.js'
 * @typedef {{by: string | null, total: number, at: number}} Tally A running total, who keeps it, and its time in seconds.
 */

/** @type {Scale} */
const RATE = { label: (rate) => `${compact(rate)}/s`, roundUp: roundUpCount };
/** @type {Scale} */
const ROWS = { label: (rows) => counted(rows, 'row'), roundUp: roundUpCount };
/** @type {Scale} */
const AGE = { label: duration, roundUp: roundUpSeconds };

/** Makes rates of running totals. */
export class Throughput {
  rates = new Series();
  /** @type {Tally | null} */
  #before = null;

  /** @param {string} title */
  constructor(title) {
    this.title = title;
  }

  /** @param {Tally | null} now */
  add(now) {
    const before = this.#before;
    // Each process counts from its own start.
    if (!before || !now || before.by !== now.by || now.total < before.total) this.rates.add(null);
    else if (now.at > before.at) this.rates.add((now.total - before.total) / (now.at - before.at));
    this.#before = now;
  }
}

/**
 * @param {import('./states.js').States<string>} states
 * @param {Record<string, number> | null} counts
 * @param {boolean} isStale
 * @param {(state: string) => void} showRows
 */
export function tiles({ waiting }, counts, isStale, showRows) {
  const buttons = waiting.map(([state, meaning]) => {
    const rows = counts?.[state];
    return html`
      <button type="button" class="card tile ${state}" onClick=${() => showRows(state)}>
        <span class="light">${capitalized(state)}</span>
        <strong class=${rows ? 'some' : 'none'}>${rows === undefined ? '–' : count(rows)}</strong>
        <span class="hint">${meaning}</span>
      </button>`;
  });
  return html`
    <section id="states" class=${isStale ? 'states stale' : 'states'} aria-label="Backlog by state">${buttons}</section>`;
}

/**
 * @param {Throughput} throughput
 * @param {Series} backlog
 * @param {Series} age
 */
export function charts(throughput, backlog, age) {
  return html`
    <section id="charts" class="charts" aria-label="Since this page was opened">
      ${h(Chart, { title: throughput.title, tone: 'delivered', scale: RATE, samples: throughput.rates.samples })}
      ${h(Chart, { title: 'Backlog', tone: 'unsent', scale: ROWS, samples: backlog.samples })}
      ${h(Chart, { title: 'Oldest waiting', tone: 'returned', scale: AGE, samples: age.samples })}
    </section>`;
}
