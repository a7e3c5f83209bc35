// The first page: every outbox and inbox on a line, the worst first.

import { urlOf } from './address.js';
import { byUrgency, entriesOf } from './entries.js';
import { foremost, isTrouble } from './findings.js';
import { keepingFocus } from './focus.js';
import { capitalized, count, duration } from './format.js';
import { frame } from './frame.js';
import { html } from './html.js';
import { findingBadges, kindHint, pageLink } from './links.js';
import { errorText } from './parts.js';

/**
 * @import { Entry } from './entries.js'
 * @import { Finding, Verdict } from './findings.js'
 */

/** @param {import('./app.js').Relay} relay */
export function homePage(relay) {
  const { outboxes, inboxes } = relay.overview;
  const entries = byUrgency(entriesOf(relay.overview));
  const verdict = summary(entries);
  const kinds = [outboxes.length > 0 && 'outboxes', inboxes.length > 0 && 'inboxes'].filter(Boolean);
  const content = html`
    <section class="card" aria-labelledby="home-title">
      <header><h2 id="home-title">${capitalized(kinds.join(' and '))}</h2><p>The worst first</p></header>
      <table id="home-table" class=${relay.outage ? 'home stale' : 'home'}>
        <thead>
          <tr><th>Name</th><th>State</th><th class="number">Backlog</th><th class="number">Oldest</th><th>Cause</th></tr>
        </thead>
        <tbody id="home-body">${keepingFocus(entries.map(line))}</tbody>
      </table>
    </section>`;
  const title = [isTrouble(verdict) && verdict.title];
  return frame({ relay, place: null, entries, verdicts: [verdict], title, isLive: true, content });
}

/** @param {Entry} entry */
function line({ place, findings, backlog, oldest, remark }) {
  return html`
    <tr key=${urlOf(place)}>
      <td class="title">${pageLink(place, html`<bdi>${place.name}</bdi>`)}${kindHint(place)}</td>
      <td>${findingBadges(foremost(findings))}</td>
      <td class="number" data-label="Backlog">${backlog === null ? '–' : count(backlog)}</td>
      <td class="number" data-label="Oldest">${oldest === null ? '–' : duration(oldest)}</td>
      <td class="cause">
        ${findings.filter(({ tone }) => tone !== 'good').map(problem)}
        ${remark && html`<p class="hint">${remark}</p>`}
      </td>
    </tr>`;
}

/** @param {Finding} finding */
function problem({ title, cause }) {
  return html`<p>${title}.${cause && html` <span class="hint">${errorText(cause)}</span>`}</p>`;
}

/**
 * @param {Entry[]} entries The worst first.
 * @returns {Verdict}
 */
function summary(entries) {
  const labels = entries.flatMap(({ findings }) => foremost(findings)).map(({ label }) => label);
  const tallyOf = (/** @type {string} */ label) => count(labels.filter((other) => other === label).length);
  const advice = [...new Set(labels)].map((label) => `${capitalized(label)}: ${tallyOf(label)}`).join(' · ');
  const troubled = entries.map(({ findings }) => findings[0]).filter(isTrouble);
  if (troubled[0]) {
    return { tone: troubled[0].tone, title: `${count(troubled.length)} of ${count(entries.length)} in trouble`, advice };
  }
  if (labels.includes('reading')) return { tone: 'unknown', title: 'Waiting for an answer', advice };
  return { tone: 'good', title: 'All clear', advice: 'No outbox or inbox needs your attention.' };
}
