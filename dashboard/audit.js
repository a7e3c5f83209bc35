// What operators did to an outbox or an inbox, newest first.

import { filterFacts } from './filter-facts.js';
import { capitalized, count, sentence } from './format.js';
import { html } from './html.js';
import { badge, button, expandableError, factList, note, time } from './parts.js';
import { View } from './view.js';

/** @import { AuditEntry } from './api.js' */

const PAGE_ENTRIES = 10;
const INTERVAL_MS = 10_000;
const MAX_SHOWN_IDS = 20;
const OUTCOME_TONES = { done: 'good', failed: 'bad', unfinished: 'warning' };

/** @typedef {{table: import('./table.js').Table}} AuditProps */

/** @extends {View<AuditProps>} */
export class Audit extends View {
  /** @type {string[]} Where each page after the first starts. */
  #pages = [];
  #feed = this.props.table.feed(this, (signal) => this.#read(signal), { intervalMs: () => INTERVAL_MS });

  /** @param {AbortSignal} signal */
  #read(signal) {
    const before = this.#pages.at(-1);
    return this.props.table.api.audit({ limit: String(PAGE_ENTRIES), ...(before && { before }) }, signal);
  }

  /** @param {string[]} pages */
  #turnTo(pages) {
    this.#pages = pages;
    this.#feed.reset();
  }

  render() {
    const { value, error, isReading } = this.#feed;
    const pages = this.#pages;
    const entries = value?.entries ?? [];
    const last = entries.at(-1);
    const older = () => last && this.#turnTo([...pages, String(last.id)]);
    const pager = html`
      <footer>
        <nav class="inline" aria-label="Audit entries">
          ${button('Newer', () => this.#turnTo(pages.slice(0, -1)), { disabled: pages.length === 0 })}
          ${button('Older', older, { disabled: value ? !value.has_more : !isReading })}
        </nav>
      </footer>`;
    return html`
      <section id="audit" class="card" aria-labelledby="audit-title">
        <header><h2 id="audit-title">Audit</h2><p>Who did what, newest first</p></header>
        ${note('audit-note', error && `Cannot read the audit: ${error.message}.`, value && !last && 'No action is on record.')}
        <table id="audit-table" class=${error ? 'audit stale' : 'audit'} hidden=${!last}>
          <thead>
            <tr><th>When</th><th>Who</th><th>Action</th><th>Chosen</th><th class="number">Rows</th><th>Outcome</th></tr>
          </thead>
          <tbody id="audit-body">${entries.map(line)}</tbody>
        </table>
        ${(pages.length > 0 || value?.has_more) && pager}
      </section>`;
  }
}

/** @param {AuditEntry} entry */
function line({ id, at, actor, via, action, choice, matched, rows, outcome, error }) {
  const chosen = Object.entries(choice).map(([name, value]) => [name, choiceText(value)]);
  const amount = matched === null || matched === rows ? count(rows) : `${count(rows)} of ${count(matched)}`;
  const hasRows = !['pause', 'resume', 'stop'].includes(action);
  return html`
    <tr key=${id}>
      <td class="when">${time(at)}</td>
      <td class="actor"><bdi>${actor}</bdi> <span class="hint">${via === 'api' ? 'by the API' : 'by command'}</span></td>
      <td class="verb">${capitalized(action)}</td>
      <td class="chosen">${chosen.length > 0 && factList(filterFacts(Object.fromEntries(chosen)))}</td>
      <td class="number" data-label="Rows">${hasRows && amount}</td>
      <td class="outcome">
        ${badge(OUTCOME_TONES[outcome], outcome)}
        ${outcome === 'unfinished' && html`<p class="hint">Still running, or cut short. It may have come further.</p>`}
        ${error && html`<div class="hint">${expandableError(sentence(error))}</div>`}
      </td>
    </tr>`;
}

/** @param {unknown} value */
function choiceText(value) {
  if (!Array.isArray(value)) return String(value);
  const more = value.length > MAX_SHOWN_IDS ? ` and ${count(value.length - MAX_SHOWN_IDS)} more` : '';
  return `${value.slice(0, MAX_SHOWN_IDS).join(', ')}${more}`;
}
