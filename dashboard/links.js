// The links between pages, which show trouble too.

import { isSamePlace, urlOf, visit } from './address.js';
import { inTrouble } from './entries.js';
import { foremost, isTrouble } from './findings.js';
import { keepingFocus } from './focus.js';
import { count } from './format.js';
import { html } from './html.js';
import { badge } from './parts.js';

/**
 * @import { Place } from './address.js'
 * @import { Entry } from './entries.js'
 * @import { Content } from './html.js'
 */

const MAX_LINKS = 5;
const MAX_TROUBLED_LINKS = 2;

/**
 * A real link, so that it can be copied or opened in a new tab.
 * @param {Place | null} place Null for the first page.
 * @param {Content} content
 * @param {boolean} [isCurrent]
 */
export function pageLink(place, content, isCurrent) {
  /** @param {MouseEvent} event */
  function follow(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    visit(place);
  }
  const url = urlOf(place);
  return html`<a key=${url} href=${url} aria-current=${isCurrent} onClick=${follow}>${content}</a>`;
}

/** @param {import('./findings.js').Finding[]} findings */
export function findingBadges(findings) {
  return findings.map(({ tone, label }, index) => html`${index > 0 && ' '}${badge(tone, label)}`);
}

/**
 * A queue may have the name of an outbox.
 * @param {Place} place
 */
export const kindHint = ({ kind }) => kind === 'inbox' && html` <span class="hint">inbox</span>`;

/**
 * @param {Entry[]} entries
 * @param {Place | null} chosen Null on the first page, which is itself the list.
 */
export function picker(entries, chosen) {
  const isChosen = (/** @type {Entry} */ { place }) => isSamePlace(place, chosen);
  if (chosen === null || entries.every(isChosen)) return null;
  const troubled = inTrouble(entries);
  const others = troubled.filter((entry) => !isChosen(entry)).slice(0, MAX_TROUBLED_LINKS);
  const listed = entries.length <= MAX_LINKS ? entries : [...entries.filter(isChosen), ...others];
  const tally = troubled[0] && badge(troubled[0].findings[0].tone, `${count(troubled.length)} in trouble`);
  const links = listed.map((entry) => {
    const { place, findings } = entry;
    const badges = findingBadges(foremost(findings).filter(isTrouble));
    return pageLink(place, html`<bdi>${place.name}</bdi>${kindHint(place)}${badges}`, isChosen(entry));
  });
  return html`
    <nav id="picker" aria-label="Outboxes and inboxes">
      ${pageLink(null, html`All ${count(entries.length)}${tally}`)}
      ${keepingFocus(links)}
    </nav>`;
}
