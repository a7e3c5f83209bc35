// Points in time in a filter. The address and the API have an age or an instant; a field has the reader's own time.

const INSTANT = /^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/i;
const LOCAL = /^(\d{4}-\d\d-\d\d)(?:(?:T|\s+)(\d\d?:\d\d)(:\d\d)?)?$/;

export const MOMENT_FILTERS = ['delivered_after', 'delivered_before'];

/** @param {string} text */
export function isInstant(text) {
  const day = INSTANT.exec(text)?.[1];
  if (day === undefined || Number.isNaN(Date.parse(text))) return false;
  // A `Date` takes February 30 for a day in March.
  return new Date(day).toISOString().startsWith(day);
}

/**
 * A date alone means its midnight. Whatever is no time in the reader's zone stays as it was typed.
 * @param {string} text
 */
export function fieldToMoment(text) {
  const [, day, minute = '00:00', second = ':00'] = LOCAL.exec(text) ?? [];
  if (day === undefined) return text;
  const time = `${minute.padStart(5, '0')}${second}`;
  const date = new Date(`${day}T${time}`);
  // A `Date` also moves a time that the clocks skip.
  const exists = wallClock(date) === `${day} ${time}`;
  return exists ? date.toISOString().replace('.000Z', 'Z') : text;
}

/** @param {string} moment */
export function momentToField(moment) {
  return isInstant(moment) ? wallClock(new Date(moment)).replace(/:00$/, '') : moment;
}

/** Shows how a time is typed. */
export const exampleTime = () => wallClock(new Date()).slice(0, -':00'.length);

/** @param {Date} date */
function wallClock(date) {
  const padded = (/** @type {number} */ part) => String(part).padStart(2, '0');
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()];
  const time = [date.getHours(), date.getMinutes(), date.getSeconds()];
  return `${day.map(padded).join('-')} ${time.map(padded).join(':')}`;
}
