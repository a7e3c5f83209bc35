// The card at the top of every page, which says what is wrong.

import { html } from './html.js';

/**
 * @import { Tone, Verdict } from './findings.js'
 * @typedef {[Verdict, ...Verdict[]]} Verdicts The worst first.
 * @typedef {[Tone, string]} Light
 */

/**
 * @param {Verdicts} verdicts
 * @param {Record<string, Light>} [lights]
 */
export function verdictCard([first, ...others], lights = {}) {
  const connections = Object.entries(lights).map(([name, [tone, text]]) => html`
    <dt>${name}</dt>
    <dd><span class="light ${tone}">${text}</span></dd>`);
  return html`
    <section id="verdict" class="card verdict ${first.tone}" aria-label="Health">
      <div class="findings">
        <h2 id="headline" tabindex="-1" aria-live="polite">${first.title}</h2>
        <div id="explanations">
          <p>${first.advice}</p>
          ${others.map(({ title, advice }) => html`<p><strong>${title}.</strong> ${advice}</p>`)}
        </div>
      </div>
      <dl id="connections" class="connections">${connections}</dl>
    </section>`;
}

/** @type {(title: string, advice: string) => import('./html.js').Content} */
export const problemCard = (title, advice) => verdictCard([{ tone: 'bad', title, advice }]);
