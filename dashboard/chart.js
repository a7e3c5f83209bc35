// A live line chart of one value. Its history starts when the page opens.

import { clock, duration } from './format.js';
import { html } from './html.js';
import { View } from './view.js';

/**
 * @typedef {{time: number, value: number | null}} Sample A null value is unknown, and leaves a gap.
 * @typedef {{label: (value: number) => string, roundUp: (value: number) => number}} Scale
 */

const SIZE = 100;
const SPANS_MS = [60_000, 120_000, 300_000, 600_000];
const LONGEST_SPAN_MS = Math.max(...SPANS_MS);

export class Series {
  /** @type {Sample[]} */
  samples = [];

  /** @param {number | null} value */
  add(value) {
    const time = Date.now();
    this.samples = [...this.samples.filter((sample) => time - sample.time <= LONGEST_SPAN_MS), { time, value }];
  }
}

/** @typedef {{title: string, tone: string, scale: Scale, samples: Sample[]}} ChartProps */

/** @extends {View<ChartProps>} */
export class Chart extends View {
  /** @type {number | null} How far along the plot the pointer is, from 0 to 1. */
  #pointer = null;
  /** @type {{current: SVGElement | null}} */
  #plot = { current: null };

  /** @param {PointerEvent} event */
  #point = ({ type, clientX }) => {
    const box = this.#plot.current?.getBoundingClientRect();
    this.#pointer = box && type === 'pointermove' ? (clientX - box.left) / box.width : null;
    this.redraw();
  };

  render() {
    const { title, tone, scale, samples } = this.props;
    const last = samples.at(-1) ?? { time: 0, value: null };
    const first = samples[0] ?? last;
    const span = SPANS_MS.find((candidate) => candidate >= last.time - first.time) ?? LONGEST_SPAN_MS;
    const ceiling = scale.roundUp(Math.max(1, ...samples.map(({ value }) => value ?? 0)));
    const x = (/** @type {Sample} */ { time }) => SIZE * (1 - (last.time - time) / span);
    const y = (/** @type {Sample} */ { value }) => SIZE * (1 - (value ?? 0) / ceiling);
    const point = (/** @type {Sample} */ sample) => `${x(sample).toFixed(2)} ${y(sample).toFixed(2)}`;

    const runs = knownRuns(samples);
    const pointer = samples.length > 0 ? this.#pointer : null;
    const pointed = pointer === null ? null : nearest(samples, last.time - span * (1 - pointer));
    const shown = pointed ?? last;
    const paths = {
      grid: [0, SIZE / 2, SIZE].map((level) => `M0 ${level}H${SIZE}`),
      area: runs.map((run) => `M${x(run[0])} ${SIZE}L${run.map(point).join('L')}V${SIZE}Z`),
      line: runs.map((run) => `M${run.map(point).join('L')}h0`),
      cursor: pointed ? [`M${x(pointed)} 0V${SIZE}`] : [],
      dot: shown.value === null ? [] : [`M${point(shown)}h0`],
    };
    return html`
      <figure class="card chart ${tone}" onPointerMove=${this.#point} onPointerLeave=${this.#point}>
        <figcaption>
          <span>${title}</span>
          <span class="reading">${shown.value === null ? '–' : scale.label(shown.value)}</span>
        </figcaption>
        <span class="ceiling">${scale.label(ceiling)}</span>
        <svg ref=${this.#plot} viewBox="0 0 ${SIZE} ${SIZE}" preserveAspectRatio="none" aria-hidden="true">
          ${Object.entries(paths).map(([part, steps]) => html`<path class=${part} d=${steps.join('')} />`)}
        </svg>
        <div class="axis"><span>${duration(span / 1000)} ago</span><span>${pointed ? clock(pointed.time) : 'now'}</span></div>
      </figure>`;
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
