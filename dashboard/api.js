// The relay's JSON API, and the token that opens it.

/**
 * @typedef {'unsent' | 'returned' | 'held' | 'scheduled' | 'dead'} BacklogState
 * @typedef {'ready' | 'retrying' | 'held' | 'dead'} InboxState
 * @typedef {BacklogState | InboxState | 'delivered' | 'discarded' | 'processed' | 'skipped'} State
 * @typedef {{stage: string, cause: string, seconds: number}} Stall
 * @typedef {{rows: number, ids: number[], cause: string}} Unwritable
 * @typedef {{from: string, until: string}} Span In RFC 3339.
 * @typedef {Span & {messages: number}} Loss
 * @typedef {Span & {object: string}} Gap
 * @typedef {{name: string, leads: boolean, database_up: boolean, broker_up: boolean, broker_blocked: boolean, stale_primaries: string[],
 *   status: Summary | null, error: string | null, failure: Failure | null}} Outbox With neither a status nor an error until it is read.
 * @typedef {{queue: string, subscribed: boolean, database_up: boolean, stale_primaries: string[], stored: number, duplicate: number,
 *   dead_lettered: number, held: number, stalled: Stall | null, status: InboxStatus | null, error: string | null,
 *   failure: Failure | null}} Inbox Its own `held` counts messages that await the dead-letter queue, not rows.
 * @typedef {Record<InboxState, number> & {oldest_unprocessed_seconds: number, oldest_ready_seconds: number,
 *   instances: number | null, lost: Loss | null,
 *   stalled: Stall | null}} InboxStatus
 * @typedef {{version: string, outboxes: Outbox[], inboxes: Inbox[], topology_gaps: Gap[]}} Overview
 * @typedef {{broker_up: boolean, broker_blocked: boolean}} BrokerState
 * @typedef {Record<BacklogState, number> & {resend: number, oldest_pending_seconds: number, paused: boolean,
 *   leader_report: BrokerState | null, stalled: Stall | null, unwritable: Unwritable | null}} Summary
 * @typedef {Summary & {leader: string | null, leader_report: {delivered: number, at: number} | null}} Status
 * @typedef {{exchange: string, routing_key: string}} Destination
 * @typedef {Destination & {state: State, error: string, rows: number}} Failure
 * @typedef {Destination & {id_text: string, state: State, why: string, held_by: string | null,
 *   ordering_key: string | null, message_id: string | null, attempts: number, last_error: string | null,
 *   inserted_at: string | null, age_seconds: number | null, next_attempt_at: string | null, dead_at: string | null,
 *   deliver_at?: string | null, delivered_at?: string | null, discarded_at?: string | null, processed_at?: string | null,
 *   skipped_at?: string | null, version: string}} Row Only one kind of table has each of the optional times.
 * @typedef {Row & {headers: string | null, properties: string | null, content: string | null,
 *   content_hex: string | null, body_bytes: number, truncated: boolean}} Detail
 * @typedef {Record<string, string>} Filter
 * @typedef {Destination & {message_id: string | null, headers: object, properties: object, content: string | null,
 *   content_hex: string | null, error: string | null}} Preview
 * @typedef {{matched: number, changed: number, selection?: string}} Change
 * @typedef {{selection: string | null, done: number, matched: number}} Running
 * @typedef {(key: string, value: unknown, context?: {source?: string}) => unknown} Reviver
 * @typedef {ReturnType<typeof tableApi>} TableApi
 * @typedef {ReturnType<typeof outboxApi>} OutboxApi
 */
/**
 * @template Kind
 * @typedef {{rows: Kind[], has_more: boolean, next_after: string | null, may_be_removed: boolean,
 *   searched: {rows: number, back_to: string | null, complete: boolean, indexed: boolean} | null}} RowPage
 */

const TOKEN_KEY = 'outbox-relay.token';
const READ_TIMEOUT_MS = 20_000;
const OVERVIEW_TIMEOUT_MS = 5000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/**
 * Gives a failed request's error as a value, since the page shows it in place of the data.
 * @template T
 * @param {Promise<T>} pending
 * @returns {Promise<T | ApiError>}
 */
export async function orError(pending) {
  try {
    return await pending;
  } catch (error) {
    if (error instanceof ApiError) return error;
    throw error;
  }
}

/** @returns {Promise<Overview>} */
export const overview = () => request('overview', { signal: AbortSignal.timeout(OVERVIEW_TIMEOUT_MS) });

/**
 * @param {string} name
 * @param {AbortSignal} life Abandons every read, but no change.
 */
export function outboxApi(name, life) {
  const base = `outboxes/${encodeURIComponent(name)}`;
  return {
    ...tableApi(base, life),
    /** @type {() => Promise<Status>} */
    status: () => read(base, [life]),
    /** @type {(id: string) => Promise<Preview>} */
    preview: (id) => read(`${rowPath(base, id)}/preview`, [life], keepDigits),
    /** @type {(paused: boolean) => Promise<unknown>} */
    setPaused: (paused) => write(`${base}/${paused ? 'pause' : 'resume'}`, {}),
  };
}

/**
 * @param {string} queue
 * @param {AbortSignal} life Abandons every read, but no change.
 */
export function inboxApi(queue, life) {
  const base = `inboxes/${encodeURIComponent(queue)}`;
  return {
    ...tableApi(base, life),
    /** @type {() => Promise<InboxStatus>} */
    status: () => read(base, [life]),
  };
}

/**
 * @param {string} base
 * @param {AbortSignal} life
 */
function tableApi(base, life) {
  return {
    /** @type {() => Promise<{failures: Failure[]}>} */
    failures: () => read(`${base}/failures`, [life]),
    /** @type {(query: Filter, signal: AbortSignal) => Promise<RowPage<Row>>} */
    rows: (query, signal) => read(`${base}/rows?${new URLSearchParams(query)}`, [life, signal]),
    /** @type {(id: string, signal: AbortSignal) => Promise<Detail>} */
    row: (id, signal) => read(rowPath(base, id), [life, signal]),
    /** @type {() => Promise<{actions: Running[]}>} */
    running: () => read(`${base}/actions`, [life]),
    /** @type {(action: string, fields: object) => Promise<Change>} */
    count: (action, fields) => unlessAbandoned(write(`${base}/${action}`, { ...fields, dry_run: true }), [life]),
    /** @type {(action: string, fields: object) => Promise<Change>} */
    amend: (action, fields) => write(`${base}/${action}`, fields),
  };
}

/**
 * The id comes from the address, and a browser would resolve one of dots to another route.
 * @param {string} base
 * @param {string} id
 */
function rowPath(base, id) {
  return `${base}/rows/${encodeURIComponent(id).replaceAll('.', '%252E')}`;
}

/**
 * @param {string} path
 * @param {AbortSignal[]} signals
 * @param {Reviver} [reviver]
 */
function read(path, signals, reviver) {
  const signal = AbortSignal.any([...signals, AbortSignal.timeout(READ_TIMEOUT_MS)]);
  return unlessAbandoned(request(path, { signal }, reviver), signals);
}

/**
 * Never settles once a signal has aborted, so that a late answer cannot be drawn over another view.
 * @template T
 * @param {Promise<T>} pending
 * @param {AbortSignal[]} signals
 */
function unlessAbandoned(pending, signals) {
  return pending.finally(() => signals.some(({ aborted }) => aborted) && new Promise(() => {}));
}

/**
 * Has no timeout: hanging up would stop a large change halfway.
 * @param {string} path
 * @param {object} fields
 */
function write(path, fields) {
  return request(path, { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(fields) });
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options, reviver = keepIdExact) {
  const headers = new Headers(options.headers);
  if (token.get()) headers.set('authorization', `Bearer ${token.get()}`);
  let response, text;
  try {
    // Relative, so that a proxy may serve the page under a prefix.
    response = await fetch(`api/v1/${path}`, { ...options, headers });
    text = await response.text();
  } catch {
    throw new ApiError(0, 'the relay did not answer');
  }
  let answer;
  try {
    answer = JSON.parse(text, reviver);
  } catch {
    throw new ApiError(response.status, `the answer was HTTP ${response.status}, and not the relay's JSON`);
  }
  if (!response.ok) throw new ApiError(response.status, answer?.error ?? `HTTP ${response.status}`);
  return answer;
}

/**
 * A rounded id would name another row, so a browser that cannot give the digits gets none.
 * @type {Reviver}
 */
function keepIdExact(key, value, context) {
  if (key !== 'held_by' || value === null) return value;
  return Number.isSafeInteger(value) ? String(value) : (context?.source ?? null);
}

/**
 * For an answer that is only printed: a header's number keeps the digits that it is sent with.
 * @type {Reviver}
 */
function keepDigits(_key, value, context) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => object}} */ (JSON);
  return typeof value === 'number' && rawJSON && context?.source ? rawJSON(context.source) : value;
}
