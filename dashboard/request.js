// Requests to the relay, and the token that opens it. Each one ends in an answer or an `ApiError`.

/** @typedef {(key: string, value: unknown, context?: {source?: string}) => unknown} Reviver */

const TOKEN_KEY = 'outbox-relay.token';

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

/**
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {Reviver} [reviver]
 */
export async function get(path, signal, reviver) {
  return parse(await send(path, { signal }), reviver);
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 */
export async function getBytes(path, signal) {
  return (await send(path, { signal })).bytes;
}

/**
 * @param {string} path
 * @param {object} fields
 * @param {AbortSignal} [signal]
 */
export async function post(path, fields, signal) {
  const headers = { 'content-type': 'application/json' };
  return parse(await send(path, { method: 'POST', headers, body: JSON.stringify(fields), signal }));
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function send(path, options) {
  const headers = new Headers(options.headers);
  if (token.get()) headers.set('authorization', `Bearer ${token.get()}`);
  let response;
  let bytes;
  try {
    // The address is relative, so that a proxy may serve the page under a prefix.
    response = await fetch(`api/v1/${path}`, { ...options, headers });
    bytes = await response.arrayBuffer();
  } catch {
    // A browser does not tell a script why a request failed.
    throw new ApiError(0, 'the relay did not answer');
  }
  const answer = { status: response.status, bytes };
  if (!response.ok) throw new ApiError(response.status, parse(answer)?.error ?? `HTTP ${response.status}`);
  return answer;
}

/**
 * @param {{status: number, bytes: ArrayBuffer}} answer
 * @param {Reviver} [reviver]
 */
function parse({ status, bytes }, reviver = keepIdExact) {
  try {
    return JSON.parse(new TextDecoder().decode(bytes), reviver);
  } catch {
    throw new ApiError(status, `the answer was HTTP ${status}, and not the relay's JSON`);
  }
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
export function keepDigits(_key, value, context) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => object}} */ (JSON);
  return typeof value === 'number' && rawJSON && context?.source ? rawJSON(context.source) : value;
}
