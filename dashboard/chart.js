// A live line chart of one value. It keeps its own history, which starts when the page opens.

import { element, shape, update } from './dom.js';
import { clock, duration } from './format.js';

/** @typedef {{time: number, value: number | null}} Sample A null value is unknown, and leaves a gap. */

const SIZE = 100;
const SPANS_MS = [60_000, 120_000, 300_000, 600_000];
const LONGEST_SPAN_MS = Math.max(...SPANS_MS);

export class Chart {
  /** @type {Sample[]} */
  #samples = [];
  /** @type {number | null} How far along the plot the pointer is, from 0 to 1. */
  #pointer = null;
  #reading = element('span', { class: 'reading' });
  #ceiling = element('span', { class: 'ceiling' });
  #axis = element('div', { class: 'axis' });
  #plot = shape('svg', { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' });
  #scale;

  /**
   * @param {string} title
   * @param {string} tone A class that sets the colour.
   * @param {{label: (value: number) => string, roundUp: (value: number) => number}} scale
   */
  constructor(title, tone, scale) {
    this.#scale = scale;
    const caption = element('figcaption', {}, element('span', {}, title), this.#reading);
    this.node = element('figure', { class: `card chart ${tone}` }, caption, this.#ceiling, this.#plot, this.#axis);
    this.node.addEventListener('pointermove', ({ clientX }) => {
      const { left, width } = this.#plot.getBoundingClientRect();
      this.#pointer = (clientX - left) / width;
      this.#draw();
    });
    this.node.addEventListener('pointerleave', () => {
      this.#pointer = null;
      this.#draw();
    });
  }

  /** @param {number | null} value */
  add(value) {
    const time = Date.now();
    this.#samples = [...this.#samples.filter((sample) => time - sample.time <= LONGEST_SPAN_MS), { time, value }];
    this.#draw();
  }

  #draw() {
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (!first || !last) return;
    const span = SPANS_MS.find((candidate) => candidate >= last.time - first.time) ?? LONGEST_SPAN_MS;
    const ceiling = this.#scale.roundUp(Math.max(1, ...this.#samples.map(({ value }) => value ?? 0)));
    const x = (/** @type {Sample} */ { time }) => SIZE * (1 - (last.time - time) / span);
    const y = (/** @type {Sample} */ { value }) => SIZE * (1 - (value ?? 0) / ceiling);
    const point = (/** @type {Sample} */ sample) => `${x(sample).toFixed(2)} ${y(sample).toFixed(2)}`;

    const runs = knownRuns(this.#samples);
    const pointed = this.#pointer === null ? null : nearest(this.#samples, last.time - span * (1 - this.#pointer));
    const shown = pointed ?? last;
    const paths = {
      grid: [0, SIZE / 2, SIZE].map((level) => `M0 ${level}H${SIZE}`),
      area: runs.map((run) => `M${x(run[0])} ${SIZE}L${run.map(point).join('L')}V${SIZE}Z`),
      line: runs.map((run) => `M${run.map(point).join('L')}h0`),
      cursor: pointed ? [`M${x(pointed)} 0V${SIZE}`] : [],
      dot: shown.value === null ? [] : [`M${point(shown)}h0`],
    };
    update(this.#plot, ...Object.entries(paths).map(([part, steps]) => shape('path', { class: part, d: steps.join('') })));
    update(this.#reading, shown.value === null ? '–' : this.#scale.label(shown.value));
    update(this.#ceiling, this.#scale.label(ceiling));
    update(this.#axis, element('span', {}, `${duration(span / 1000)} ago`), element('span', {}, pointed ? clock(pointed.time) : 'now'));
  }
}

/**
 * The next round number, to put at the top of a chart.
 * @param {number} value
 */
export function roundUpCount(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= value) ?? 10);
}

/** @param {number} seconds */
export function roundUpSeconds(seconds) {
  const unit = [86_400, 3600, 60].find((candidate) => seconds > candidate * 0.8) ?? 1;
  return unit * roundUpCount(Math.max(1, seconds / unit));
}

/** @param {Sample[]} samples */
function knownRuns(samples) {
  /** @type {[Sample, ...Sample[]][]} */
  const runs = [];
  samples.forEach((sample, index) => {
    if (sample.value === null) return;
    if (typeof samples[index - 1]?.value === 'number') runs.at(-1)?.push(sample);
    else runs.push([sample]);
  });
  return runs;
}

/**
 * @param {Sample[]} samples
 * @param {number} time
 */
function nearest(samples, time) {
  return samples.reduce((best, sample) => (Math.abs(sample.time - time) < Math.abs(best.time - time) ? sample : best));
}
