// What surrounds every page: the masthead, the tab's title and the verdict.

import { h, html } from './html.js';
import { picker } from './links.js';
import { token } from './request.js';
import { settingsCard, verdictCard } from './verdict.js';
import { View } from './view.js';

/**
 * @import { Content } from './html.js'
 * @typedef {object} Page
 * @property {import('./app.js').Relay} relay
 * @property {import('./address.js').Place | null} place
 * @property {import('./entries.js').Entry[]} entries
 * @property {import('./verdict.js').Verdicts} verdicts
 * @property {Record<string, import('./verdict.js').Light>} [lights]
 * @property {(string | false)[]} title The most urgent first, since a tab has little room.
 * @property {boolean} isLive
 * @property {Content} [control] Goes into the masthead.
 * @property {Content} [content]
 */

/** @param {Page} page */
export function frame({ relay, place, entries, verdicts, lights, title, isLive, control, content }) {
  const { overview, outage, freshness } = relay;
  const light = isLive && !outage ? freshnessLight('good', 'Live') : freshnessLight('warning', freshness.staleText(place));
  return html`
    ${h(Title, { parts: outage ? [outage.title] : title })}
    ${masthead(html`${picker(entries, place)}${light}${control}${account(overview.user)}`)}
    <main id="main">
      ${outage ? verdictCard([outage]) : verdictCard(verdicts, lights)}
      ${!outage && settingsCard(overview)}
      <div id="page" class="stack">${content}</div>
      <p id="version" class="hint">outbox-relay ${overview.version}</p>
    </main>`;
}

/**
 * For when nothing is known of the relay.
 * @param {string} title
 * @param {Content} content
 * @param {string} [staleText]
 */
export function bareFrame(title, content, staleText) {
  const parts = staleText && html`${freshnessLight('warning', staleText)}${account(undefined)}`;
  return html`${h(Title, { parts: [title] })}${masthead(parts)}${content}`;
}

/** @param {Content} parts */
function masthead(parts) {
  return html`
    <header class="masthead">
      <div class="bar">
        <h1><img src="icon.svg" alt="" width="26" height="26" />Outbox Relay</h1>
        ${parts}
      </div>
    </header>`;
}

/**
 * @param {string} tone
 * @param {string} text
 */
function freshnessLight(tone, text) {
  return html`<span id="freshness" class="light ${tone}">${text}</span>`;
}

/** @param {import('./api.js').User | undefined} user */
function account(user) {
  const limit = user?.access === 'read' && html` <span class="badge unknown">read only</span>`;
  return html`
    <div class="account">
      ${user && html`<span id="user" class="hint">Signed in as <bdi>${user.name}</bdi>${limit}</span>`}
      ${token.get() && html`<button id="sign-out" type="button" onClick=${signOut}>Sign out</button>`}
    </div>`;
}

function signOut() {
  token.forget();
  // Nothing that the token gave access to may stay in the page.
  location.reload();
}

/** @typedef {{parts: (string | false)[]}} TitleProps */

/** @extends {View<TitleProps>} */
class Title extends View {
  componentDidMount() {
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    document.title = [...this.props.parts.filter(Boolean), 'Outbox Relay'].join(' · ');
  }
}
