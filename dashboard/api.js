// The relay's JSON API, and the token that opens it.

/**
 * @typedef {'unsent' | 'returned' | 'held' | 'scheduled' | 'dead'} BacklogState
 * @typedef {BacklogState | 'delivered' | 'discarded'} State
 * @typedef {{stage: string, cause: string, seconds: number}} Stall
 * @typedef {{rows: number, ids: number[], cause: string}} Unwritable
 * @typedef {{name: string, leads: boolean, database_up: boolean, broker_up: boolean, broker_blocked: boolean,
 *   stalled: Stall | null}} OutboxHealth
 * @typedef {{queue: string, subscribed: boolean, database_up: boolean, stored: number, duplicate: number,
 *   dead_lettered: number, held: number}} Inbox
 * @typedef {{version: string, outboxes: OutboxHealth[], inboxes: Inbox[]}} Instance
 * @typedef {{broker_up: boolean, broker_blocked: boolean, delivered: number, at: number}} LeaderReport
 * @typedef {Record<BacklogState, number> & {resend: number, oldest_pending_seconds: number, leader: string | null,
 *   leader_report: LeaderReport | null, paused: boolean, stalled: Stall | null, unwritable: Unwritable | null}} Status
 * @typedef {{exchange: string, routing_key: string}} Destination
 * @typedef {Destination & {state: State, error: string, rows: number}} Failure
 * @typedef {Destination & {id_text: string, state: State, why: string, held_by: string | null,
 *   ordering_key: string | null, message_id: string | null, attempts: number, last_error: string | null,
 *   inserted_at: string | null, age_seconds: number | null, deliver_at: string | null, next_attempt_at: string | null}} Row
 * @typedef {Row & {headers: string | null, properties: string | null, content: string | null,
 *   content_hex: string | null, body_bytes: number, truncated: boolean}} Detail
 * @typedef {Record<string, string>} Filter
 * @typedef {Filter | {ids: string[]}} Choice
 * @typedef {{matched: number, changed: number}} Change
 * @typedef {ReturnType<typeof outboxApi>} OutboxApi
 */

const TOKEN_KEY = 'outbox-relay.token';
const READ_TIMEOUT_MS = 20_000;
const INSTANCE_TIMEOUT_MS = 5000;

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

/** @returns {Promise<Instance>} */
export const instance = () => read('outboxes', INSTANCE_TIMEOUT_MS);

/** @param {string} name */
export function outboxApi(name) {
  const base = `outboxes/${encodeURIComponent(name)}`;
  return {
    /** @type {() => Promise<Status>} */
    status: () => read(base),
    /** @type {() => Promise<{failures: Failure[]}>} */
    failures: () => read(`${base}/failures`),
    /** @type {(query: Filter) => Promise<{rows: Row[], has_more: boolean}>} */
    rows: (query) => read(`${base}/rows?${new URLSearchParams(query)}`),
    /** @type {(id: string) => Promise<Detail>} */
    row: (id) => read(`${base}/rows/${encodeURIComponent(id)}`),
    /** @type {(action: 'replay' | 'discard', fields: object) => Promise<Change>} */
    amend: (action, fields) => write(`${base}/${action}`, fields),
    /** @type {(paused: boolean) => Promise<unknown>} */
    setPaused: (paused) => write(`${base}/${paused ? 'pause' : 'resume'}`, {}),
  };
}

/** @param {string} path */
function read(path, timeoutMs = READ_TIMEOUT_MS) {
  return request(path, { signal: AbortSignal.timeout(timeoutMs) });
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
async function request(path, options) {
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
    answer = JSON.parse(text, keepIdExact);
  } catch {
    throw new ApiError(response.status, `the answer was HTTP ${response.status}, and not the relay's JSON`);
  }
  if (!response.ok) throw new ApiError(response.status, answer?.error ?? `HTTP ${response.status}`);
  return answer;
}

/**
 * A rounded id would name another row, so a browser that cannot give the digits gets none.
 * @param {string} key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepIdExact(key, value, context) {
  if (key !== 'held_by' || value === null) return value;
  return Number.isSafeInteger(value) ? String(value) : (context?.source ?? null);
}
