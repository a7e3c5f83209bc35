// The relay's reason for a row's state, for this reader.

import { localTime } from './format.js';

/**
 * Only a time at its end is the relay's own. One before that is part of an error, and stays as it was written.
 * @param {import('./api.js').Row} row
 */
export function whyOf({ why, deliver_at, next_attempt_at, expires_at }) {
  // A traceback ends with a line break, which would part its exception from what follows.
  const text = why.replace(/[\r\n]+(; .*)$/, '$1');
  const instant = [deliver_at, next_attempt_at, expires_at].find((candidate) => candidate && text.endsWith(candidate));
  return instant ? `${text.slice(0, -instant.length)}${localTime(instant)}` : text;
}

/**
 * Whether its deadline has passed, after which no replay or retry takes it. That goes by the database's clock, which
 * the row's age tells, since the reader's may be wrong.
 * @param {import('./api.js').Row} row
 */
export function hasExpired({ expires_at, inserted_at, age_seconds }) {
  if (!expires_at) return false;
  const readAt = inserted_at && age_seconds !== null ? Date.parse(inserted_at) + age_seconds * 1000 : Date.now();
  return Date.parse(expires_at) <= readAt;
}
