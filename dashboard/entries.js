// Outboxes and inboxes in one form, for whatever lists them together.

import { isTrouble, worstFirst } from './findings.js';
import { count, counted } from './format.js';
import { inboxFindings } from './inbox-findings.js';
import { outboxFindings } from './outbox-findings.js';
import { backlogOf, INBOX_STATES, OUTBOX_STATES } from './states.js';

/**
 * @import { Gap, Inbox, Outbox, Overview } from './api.js'
 * @import { Findings } from './findings.js'
 * @import { Place } from './address.js'
 * @typedef {{place: Place, findings: Findings, isReadable: boolean, backlog: number | null, oldest: number | null,
 *   remark?: string}} Entry
 */

/**
 * In the order of the settings.
 * @param {Overview} overview
 */
export function entriesOf({ outboxes, inboxes, topology_gaps: gaps }) {
  return [...outboxes.map((outbox) => outboxEntry(outbox, gaps)), ...inboxes.map((inbox) => inboxEntry(inbox, gaps))];
}

/**
 * Equals keep their order, so that lines move only when something has happened.
 * @param {Entry[]} entries
 */
export const byUrgency = (entries) => entries.toSorted((a, b) => worstFirst(a.findings[0], b.findings[0]));

/** @param {Entry[]} entries */
export const inTrouble = (entries) => byUrgency(entries.filter(({ findings }) => isTrouble(findings[0])));

/**
 * @param {Outbox} outbox
 * @param {Gap[]} gaps
 * @returns {Entry}
 */
export function outboxEntry(outbox, gaps) {
  const status = outbox.error === null ? outbox.status : null;
  return {
    place: { kind: 'outbox', name: outbox.name },
    findings: outboxFindings(outbox, gaps),
    isReadable: outbox.error === null,
    backlog: status && backlogOf(OUTBOX_STATES, status),
    oldest: status?.oldest_pending_seconds || null,
    remark: status ? owedRemark(status) : undefined,
  };
}

/**
 * Work that is no trouble, and no part of the backlog.
 * @param {import('./api.js').Owed} owed
 */
function owedRemark({ awaiting_receipt: awaited, to_replay: toReplay }) {
  const parts = [
    awaited > 0 && `${counted(awaited, 'row')} awaiting a receipt`,
    toReplay > 0 && `${counted(toReplay, 'row')} left to replay`,
  ];
  return parts.filter(Boolean).join(', ');
}

/**
 * @param {Inbox} inbox
 * @param {Gap[]} gaps
 * @returns {Entry}
 */
export function inboxEntry(inbox, gaps) {
  const status = inbox.error === null ? inbox.status : null;
  const taken = `${count(inbox.stored)} stored, ${counted(inbox.duplicate, 'duplicate')}`;
  return {
    place: { kind: 'inbox', name: inbox.queue },
    findings: inboxFindings(inbox, gaps),
    isReadable: inbox.error === null,
    backlog: status && backlogOf(INBOX_STATES, status),
    oldest: status?.oldest_unprocessed_seconds || null,
    remark: `${taken} and ${count(inbox.dead_lettered)} dead-lettered since this instance started`,
  };
}
