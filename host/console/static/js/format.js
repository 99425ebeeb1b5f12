// Numbers, times and values as people read them.

import { indent } from './json.js';

const LINE_CHARS = 200;
const BLOCK_CHARS = 20_000;

const whole = new Intl.NumberFormat('en');
const brief = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium', hourCycle: 'h23' });

/** @param {number} n */
export const count = (n) => whole.format(n);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

/** @param {number} n */
export const compact = (n) => brief.format(n);

/** Gives the date too, unless it is today's. @param {string | number | undefined} when */
export function time(when) {
  if (!when) return '–';
  const date = new Date(when);
  return (date.toDateString() === new Date().toDateString() ? clock : calendar).format(date);
}

/** @param {string} text */
export const line = (text) => (text.length > LINE_CHARS ? `${text.slice(0, LINE_CHARS)}…` : text);

/** Cuts what would stall the page, and says so. @param {string} text @param {(text: string) => string} [layout] */
export function block(text, layout = String) {
  const rest = text.length - BLOCK_CHARS;
  return layout(text.slice(0, BLOCK_CHARS)) + (rest > 0 ? `\n… cut: ${plural(rest, 'more character')}` : '');
}

/** Lays out JSON text: a string as what it holds, all else with its digits untouched. @param {string} json */
export const value = (json) => (json.startsWith('"') ? block(JSON.parse(json)) : block(json, indent));
