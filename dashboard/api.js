// The relay's JSON API: its routes and its answers.

import { ApiError, get, getBytes, keepDigits, post } from './request.js';

/**
 * The overview.
 * @typedef {{version: string, user?: User, outboxes: Outbox[], inboxes: Inbox[], topology_gaps: Gap[],
 *   reload_error: string | null, restart_needed: string[]}} Overview
 * @typedef {{name: string, access: 'read' | 'act'}} User
 * @typedef {{broker_error: string | null, broker_refused: boolean}} BrokerTrouble
 * @typedef {BrokerTrouble & {broker_up: boolean, broker_blocked: boolean}} BrokerState
 * @typedef {BrokerTrouble & {database_up: boolean, database_error: string | null, stale_primaries: string[],
 *   error: string | null, dead_failure: Failure | null, retry_failure: Failure | null,
 *   retention_seconds: number | null}} Listed It has neither a status nor an error until it is read.
 * @typedef {Listed & BrokerState & {name: string, leads: boolean, status: Summary | null}} Outbox
 * @typedef {Listed & {queue: string, subscribed: boolean, stored: number, duplicate: number, dead_lettered: number,
 *   held: number, stalled: Stall | null, status: InboxStatus | null}} Inbox
 *   Its own `held` counts messages that await the dead-letter queue, not rows.
 * @typedef {{from: string, until: string}} Span In RFC 3339.
 * @typedef {Span & {object: string}} Gap
 */
/**
 * Statuses.
 * @typedef {'unsent' | 'returned' | 'held' | 'scheduled' | 'dead'} BacklogState
 * @typedef {'ready' | 'retrying' | 'held' | 'dead'} InboxState
 * @typedef {BacklogState | InboxState | 'delivered' | 'discarded' | 'processed' | 'skipped'} State
 * @typedef {{stage: string, cause: string, seconds: number}} Stall
 * @typedef {{rows: number, ids: number[], cause: string}} Unwritable
 * @typedef {Span & {messages: number}} Loss
 * @typedef {{queue: string, awaiting: number, lost: number, unrepaired: number, oldest_awaited_seconds: number}} Receiver
 * @typedef {{receivers?: Receiver[], awaiting_receipt: number, to_replay: number, receipt_error: string | null,
 *   receipt_timeout_seconds: number}} Owed During an upgrade, an older instance may answer without these.
 * @typedef {Record<BacklogState, number> & Owed & {resend: number, oldest_pending_seconds: number, paused: boolean,
 *   leader_report: BrokerState | null, stalled: Stall | null, unwritable: Unwritable | null}} Summary
 * @typedef {Summary & {leader: string | null, leader_report: {delivered: number, at: number} | null}} OutboxStatus
 * @typedef {Record<InboxState, number> & {oldest_unprocessed_seconds: number, oldest_due_seconds: number,
 *   workers_idle_seconds: number, instances: number | null, lost: Loss | null, stalled: Stall | null,
 *   dead_letters: number | null, dead_letters_error: string | null,
 *   dead_letter_causes: {cause: string, messages: number}[]}} InboxStatus
 */
/**
 * Rows and messages.
 * @typedef {Record<string, string>} Filter
 * @typedef {{exchange: string, routing_key: string}} Destination
 * @typedef {Destination & {state: State, error: string, rows: number}} Failure
 * @typedef {{queue: string, received_at: string | null, repairs: number, last_error: string | null,
 *   state: 'unsent' | 'awaited' | 'lost' | 'unrepaired' | 'received' | 'dead_lettered' | 'given_up'}} Receipt
 * @typedef {Destination & {id_text: string, state: State, why: string, held_by: string | null,
 *   ordering_key: string | null, message_id: string | null, attempts: number, last_error: string | null,
 *   inserted_at: string | null, age_seconds: number | null, next_attempt_at: string | null, dead_at: string | null,
 *   expires_at: string | null, deliver_at?: string | null, delivered_at?: string | null, discarded_at?: string | null,
 *   processed_at?: string | null, skipped_at?: string | null, version: string, receipts?: Receipt[],
 *   matched_by?: ('id' | 'message_id' | 'ordering_key')[]}} Row Only one kind of table has each of the optional times.
 * @typedef {{rows: number, back_to: string | null, complete: boolean, indexed: boolean}} Reach
 * @typedef {{rows: Row[], has_more: boolean, next_after: string | null, may_be_removed: boolean,
 *   searched: Reach | null}} RowPage
 * @typedef {{content: string | null, content_hex: string | null}} Payload
 * @typedef {Row & Payload & {headers: string | null, properties: string | null, body_bytes: number, binary: boolean,
 *   truncated: boolean}} Detail
 * @typedef {Destination & Payload & {message_id: string | null, headers: object, properties: object,
 *   error: string | null}} Preview
 * @typedef {Destination & {cause: string, message_id: string | null, ordering_key: string | null,
 *   body_bytes: number}} DeadLetter
 */
/**
 * Actions.
 * @typedef {{matched: number, changed: number, note?: string, selection?: string, replay_id?: number}} Change
 * @typedef {{id: number, state: 'running' | 'done' | 'stopped', began_at: string, actor: string, to_queue: string | null,
 *   rate: number | null, rows: number, sent: number, skipped: number, skip_cause: string | null,
 *   error: string | null}} Replay
 * @typedef {{found: number, moved: number, expired?: number}} Redrive
 * @typedef {{action: string, selection: string | null, done: number, matched: number}} Running
 * @typedef {{id: number | string, at: string, actor: string, via: 'command' | 'api', action: string,
 *   choice: Record<string, unknown>, matched: number | null, rows: number, outcome: 'done' | 'failed' | 'unfinished',
 *   error: string | null}} AuditEntry
 */

const OVERVIEW_TIMEOUT_MS = 5000;
const READ_TIMEOUT_MS = 20_000;
const LONG_READ_TIMEOUT_MS = 300_000;

/** @type {(signal: AbortSignal) => Promise<Overview>} */
export const readOverview = (signal) => get('overview', within(OVERVIEW_TIMEOUT_MS, signal));

/**
 * The routes of one outbox or inbox. A read takes the signal of the feed that makes it.
 * @param {import('./address.js').Place} place
 * @param {AbortSignal} life Once it has ended, no change starts.
 */
export function tableApi({ kind, name }, life) {
  const base = `${kind}es/${encodeURIComponent(name)}`;

  /** @type {(path: string, signal: AbortSignal, reviver?: import('./request.js').Reviver) => Promise<any>} */
  const read = (path, signal, reviver) => get(`${base}${path}`, within(READ_TIMEOUT_MS, signal), reviver);

  /**
   * A change that has started is never given up, since only its answer tells what happened.
   * @param {string} action
   * @param {object} fields
   */
  async function change(action, fields) {
    if (life.aborted) throw new ApiError(409, 'its page was left, so nothing was changed');
    return post(`${base}/${action}`, fields);
  }

  /** @type {(action: string, fields: object, signal: AbortSignal) => Promise<any>} */
  const dryRun = (action, fields, signal) => post(`${base}/${action}`, { ...fields, dry_run: true }, signal);

  return {
    /** @type {<Status>(signal: AbortSignal) => Promise<Status>} */
    status: (signal) => read('', signal),
    /** @type {(signal: AbortSignal) => Promise<{failures: Failure[]}>} */
    failures: (signal) => read('/failures', signal),
    /** @type {(query: Filter, signal: AbortSignal) => Promise<RowPage>} */
    rows: (query, signal) => read(`/rows?${new URLSearchParams(query)}`, signal),
    /** @type {(id: string, signal: AbortSignal) => Promise<Detail>} */
    row: (id, signal) => read(`/rows/${id}`, signal),
    /** @type {(id: string, signal: AbortSignal) => Promise<Preview>} */
    preview: (id, signal) => read(`/rows/${id}/preview`, signal, keepDigits),
    /** @type {(id: string, signal: AbortSignal) => Promise<ArrayBuffer>} */
    content: (id, signal) => getBytes(`${base}/rows/${id}/content`, within(LONG_READ_TIMEOUT_MS, signal)),
    /** @type {(signal: AbortSignal) => Promise<{found: number, messages: DeadLetter[]}>} */
    deadLetters: (signal) => get(`${base}/dead_letters`, within(LONG_READ_TIMEOUT_MS, signal)),
    /** @type {(query: Filter, signal: AbortSignal) => Promise<{entries: AuditEntry[], has_more: boolean}>} */
    audit: (query, signal) => read(`/audit?${new URLSearchParams(query)}`, signal),
    /** @type {(signal: AbortSignal) => Promise<{actions: Running[]}>} */
    running: (signal) => read('/actions', signal),
    /** @type {(signal: AbortSignal) => Promise<{replays: Replay[]}>} */
    replays: (signal) => read('/replays', signal),

    /** @type {(action: string, fields: object, signal: AbortSignal) => Promise<Change>} */
    count: dryRun,
    /** @type {(action: string, fields: object) => Promise<Change>} */
    amend: change,
    /** @type {(signal: AbortSignal) => Promise<Redrive>} */
    countDeadLetters: (signal) => dryRun('redrive', {}, signal),
    /** @type {(limit: number) => Promise<Redrive>} */
    redrive: (limit) => change('redrive', { limit }),
    /** @type {(id: number) => Promise<Replay>} */
    stopReplay: (id) => change(`replays/${id}/stop`, {}),
    /** @type {(paused: boolean) => Promise<unknown>} */
    setPaused: (paused) => change(paused ? 'pause' : 'resume', {}),
  };
}

/**
 * @param {number} timeoutMs
 * @param {AbortSignal} signal
 */
function within(timeoutMs, signal) {
  return AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]);
}
