// Lays out the page of an outbox or an inbox.

import { isSamePlace } from './address.js';
import { Audit } from './audit.js';
import { charts, tiles } from './backlog.js';
import { Drawer } from './drawer.js';
import { entriesOf, inTrouble } from './entries.js';
import { Failures } from './failures.js';
import { foremost, isTrouble } from './findings.js';
import { counted } from './format.js';
import { frame } from './frame.js';
import { h, html } from './html.js';
import { Rows } from './rows.js';

/**
 * @import { Content } from './html.js'
 * @typedef {object} TablePage
 * @property {import('./app.js').Relay} relay
 * @property {import('./table.js').Table} table
 * @property {import('./status.js').StatusWatch<any>} status
 * @property {import('./entries.js').Entry} entry By the page's own reading.
 * @property {Record<string, import('./verdict.js').Light>} lights
 * @property {import('./backlog.js').Throughput} throughput
 * @property {import('./actions.js').Actions} actions
 * @property {boolean} [hasReceivers]
 * @property {string} removalNote Why a finished row may be gone.
 * @property {Content} [control] Goes into the masthead.
 * @property {Content} [extra] Goes before the failures.
 */

/**
 * @param {import('./table.js').Table} table
 * @param {import('./api.js').Filter} filter
 */
export function showRows(table, filter) {
  table.moves.showList({ filter });
  document.getElementById('rows-title')?.focus({ preventScroll: true });
  document.getElementById('rows')?.scrollIntoView();
}

/** @param {TablePage} page */
export function tablePage(page) {
  const { relay, table, status, entry, lights, throughput, actions, hasReceivers = false, removalNote, control, extra } = page;
  const { place, findings } = entry;
  const { address } = relay;
  const entries = entriesOf(relay.overview).map((other) => (isSamePlace(other.place, place) ? entry : other));
  const elsewhere = inTrouble(entries.filter((other) => other !== entry)).length;
  const title = [
    ...foremost(findings).filter(isTrouble).map((finding) => finding.title),
    elsewhere > 0 && `${counted(elsewhere, 'other')} in trouble`,
    entries.length > 1 && place.name,
  ];
  const isLive = !status.isInDoubt && entry.isReadable;
  const isStale = Boolean(relay.outage) || (status.last !== null && status.current === null);
  const bulk = table.canAct ? actions.bulk : [];
  const rowButtons = table.canAct ? actions.rowButtons : () => null;
  // The question is first so that it closes before the drawer, which can then hand the focus back to its row.
  const content = html`
    ${table.canAct && table.question}
    ${tiles(table.states, status.last, isStale, (state) => showRows(table, { state }))}
    ${charts(throughput, status.backlog, status.age)}
    ${extra}
    ${h(Failures, { table, bulk, showRows: (filter) => showRows(table, filter) })}
    ${h(Rows, { table, address, bulk, hasReceivers, removalNote })}
    ${h(Audit, { table })}
    ${address.row !== null && h(Drawer, { key: address.row, table, id: address.row, rowButtons })}`;
  return frame({ relay, place, entries, verdicts: findings, lights, title, isLive, control, content });
}
