// The replays that run in the background, and the last ones that ended.

import { count, counted, sentence } from './format.js';
import { h, html } from './html.js';
import { badge, button, expandableError, factList, name, note, time } from './parts.js';
import { Question } from './question.js';
import { LIST_INTERVAL_MS } from './table.js';
import { View } from './view.js';

/**
 * @import { Replay } from './api.js'
 * @import { Feed } from './feed.js'
 * @import { Table } from './table.js'
 * @typedef {{table: Table, isPaused: boolean}} ReplaysProps
 */

const RUNNING_INTERVAL_MS = 1000;
const RECENT_REPLAYS = 3;
const STATE_TONES = { running: 'unsent', done: 'good', stopped: 'unknown' };

/** @param {Replay} replay */
const isRunning = ({ state }) => state === 'running';

/** @extends {View<ReplaysProps>} */
export class Replays extends View {
  #showsAll = false;
  /** @type {Feed<{replays: Replay[]}>} */
  #feed = this.props.table.feed(this, this.props.table.api.replays, {
    intervalMs: () => (this.#feed.value?.replays.some(isRunning) ? RUNNING_INTERVAL_MS : LIST_INTERVAL_MS),
  });

  #toggle = () => {
    this.#showsAll = !this.#showsAll;
    this.redraw();
  };

  /** @param {Replay} replay */
  #line(replay) {
    const { table, isPaused } = this.props;
    const { id, state, began_at: at, actor, rows, sent, skipped, skip_cause: skipCause } = replay;
    const error = isRunning(replay) && replay.error;
    const stop = table.canAct && isRunning(replay)
      && button('Stop…', () => askToStop(table, replay), { class: 'danger', 'aria-label': `Stop replay ${id}` });
    return html`
      <tr key=${id}>
        <td class="verb">Replay ${id}</td>
        <td>${error ? badge('bad', 'stuck') : badge(STATE_TONES[state], state)}</td>
        <td class="actor">${time(at)} <p class="hint">by <bdi>${actor}</bdi></p></td>
        <td class="destination">${choice(replay)}</td>
        <td class="cause">
          ${isRunning(replay) && html`<progress aria-label="Replay ${id}" value=${sent + skipped} max=${rows} />`}
          <p>${count(sent)} of ${count(rows)} sent${skipped > 0 && `, ${count(skipped)} skipped`}</p>
          ${skipCause && html`<div class="hint">${expandableError(sentence(skipCause))}</div>`}
          ${error && html`<div class="error">${expandableError(sentence(error))}</div>`}
          ${isPaused && isRunning(replay) && html`<p class="hint">It waits while publishing is paused.</p>`}
        </td>
        <td class="actions">${stop && html`<div class="inline">${stop}</div>`}</td>
      </tr>`;
  }

  render() {
    const { value, error } = this.#feed;
    const replays = value?.replays ?? [];
    if (replays.length === 0 && !error) return null;
    // One that runs is never out of sight, however old it is.
    const current = replays.filter((replay, index) => index < RECENT_REPLAYS || isRunning(replay));
    const shown = this.#showsAll ? replays : current;
    const toggle = button(this.#showsAll ? 'Show fewer' : 'Show older', this.#toggle);
    return html`
      <section id="replays" class="card" aria-labelledby="replays-title">
        <header><h2 id="replays-title">Replays</h2><p>To one queue or at a rate, newest first</p></header>
        ${note('replays-note', error && `Cannot read the replays: ${error.message}.`, null)}
        <table class=${error ? 'replays stale' : 'replays'} hidden=${shown.length === 0}>
          <thead>
            <tr>
              <th>Id</th><th>State</th><th>Begun</th><th>Chosen</th><th>Progress</th>
              <th><span class="unseen">Actions</span></th>
            </tr>
          </thead>
          <tbody id="replays-body">${shown.map((replay) => this.#line(replay))}</tbody>
        </table>
        ${current.length < replays.length && html`<footer>${toggle}</footer>`}
      </section>`;
  }
}

/** @param {Replay} replay */
function choice({ to_queue: queue, rate }) {
  return factList({
    To: queue === null ? 'Every bound queue' : name(queue),
    Rate: rate !== null && `${counted(rate, 'row')} a second`,
  });
}

/**
 * @param {Table} table
 * @param {Replay} replay
 */
function askToStop(table, replay) {
  async function stop() {
    const { id, state, sent, rows } = await table.api.stopReplay(replay.id);
    if (state === 'done') return { text: `Replay ${id} had already ended.`, isWarning: true };
    return { text: `Stopped replay ${id} after ${count(sent)} of ${counted(rows, 'row')}.` };
  }

  const body = html`
    <p>Its other rows are not sent, but for a few that are on their way. It cannot be resumed.</p>
    <div class="scope">${choice(replay)}</div>`;
  table.ask(h(Question, { table, title: `Stop replay ${replay.id}?`, body, verb: 'Stop', isDangerous: true, deed: stop }));
}
