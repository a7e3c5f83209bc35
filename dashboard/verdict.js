// The cards at the top of every page, which say what is wrong.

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

/**
 * Says where the settings in use differ from the file. That concerns the instance, and no one outbox or inbox.
 * @param {import('./api.js').Overview} overview
 */
export function settingsCard({ reload_error, restart_needed }) {
  const refusal = reload_error && html`
    <p><strong>The last reload was refused.</strong> This instance goes on with the settings that it had. Mend this, and reload again:</p>
    <div class="name lines">${reload_error}</div>`;
  const restart = restart_needed.length > 0 && html`
    <p><strong>A restart is needed.</strong> Until then, this instance keeps the old value of <code>${restart_needed.join(', ')}</code>.</p>`;
  return (refusal || restart) && html`
    <section class="card verdict warning" aria-label="Settings"><div class="findings">${refusal}${restart}</div></section>`;
}

/** @type {(title: string, advice: string) => import('./html.js').Content} */
export const problemCard = (title, advice) => verdictCard([{ tone: 'bad', title, advice }]);
