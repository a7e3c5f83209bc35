// Numbers, times and texts, as people read them.

const INSTANT = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;
const MAX_SHOWN_LINES = 4;
const MAX_SHOWN_CHARACTERS = 320;
const KEPT_CHARACTERS = 140;

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact' });
const local = new Intl.DateTimeFormat('en', {
  year: 'numeric',
  month: 'short',
  day: 'numeric',
  hour: '2-digit',
  minute: '2-digit',
  second: '2-digit',
  hourCycle: 'h23',
  timeZoneName: 'short',
});

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => short.format(value);

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

/** @param {number} seconds */
export function duration(seconds) {
  const total = Math.floor(seconds);
  const parts = [
    { amount: Math.floor(total / 86_400), unit: 'd' },
    { amount: Math.floor(total / 3600) % 24, unit: 'h' },
    { amount: Math.floor(total / 60) % 60, unit: 'm' },
    { amount: total % 60, unit: 's' },
  ];
  const largest = parts.findIndex(({ amount }) => amount > 0);
  if (largest < 0) return seconds > 0 ? '<1s' : '0s';
  const shown = parts.slice(largest, largest + 2).filter(({ amount }) => amount > 0);
  return shown.map(({ amount, unit }) => `${amount}${unit}`).join(' ');
}

/** @param {number} milliseconds Since the epoch. */
export const clock = (milliseconds) => new Date(milliseconds).toLocaleTimeString('en', { hourCycle: 'h23' });

/**
 * In the reader's zone. A table can hold an instant that a `Date` cannot, which is shown as it came.
 * @param {string} timestamp In RFC 3339.
 */
export function localTime(timestamp) {
  return Number.isNaN(Date.parse(timestamp)) ? timestamp : local.format(new Date(timestamp));
}

/** @param {string} text The relay's own words, whose times are in UTC. */
export const withLocalTimes = (text) => text.replace(INSTANT, localTime);

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} text */
export const sentence = (text) => (/[.!?]$/.test(text) ? capitalized(text) : `${capitalized(text)}.`);

/** @param {import('./address.js').Place} place */
export const placeName = ({ kind, name }) => `${capitalized(kind)} ${name}`;

/**
 * Keeps both ends of a long error, since some languages start a traceback with its exception and others end it so.
 * @param {string} text
 */
export function abridged(text) {
  const [first = '', ...others] = text.trim().split(/\r?\n/);
  if (others.length < MAX_SHOWN_LINES && text.length <= MAX_SHOWN_CHARACTERS) return text;
  if (others.length === 0) return withoutMiddle(first);
  // Frames are indented, and the exception after them may have several lines.
  const exceptionAt = others.findLastIndex((line) => /^\s/.test(line)) + 1;
  const ending = exceptionAt < others.length ? others.slice(exceptionAt) : others.slice(-1);
  const kept = ending.length < MAX_SHOWN_LINES ? ending : [`${ending[0]} […]`, ...ending.slice(-1)];
  const mark = ending.length < others.length ? ' […]' : '';
  return `${withoutMiddle(first)}${mark}\n${withoutMiddle(kept.join('\n'))}`;
}

/** @param {string} text */
export const isLong = (text) => abridged(text) !== text;

/** @param {string} text */
function withoutMiddle(text) {
  const characters = [...text];
  if (characters.length <= MAX_SHOWN_CHARACTERS) return text;
  return `${characters.slice(0, KEPT_CHARACTERS).join('')} […] ${characters.slice(-KEPT_CHARACTERS).join('')}`;
}
