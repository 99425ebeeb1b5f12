// How message rates are shown.

import { Chart } from './chart.js';
import { compact } from './format.js';

/** @typedef {import('./monitor.js').Rates} Rates */

const SMOOTHING = 5;

/** Gives the mean of the last few seconds. @param {Rates[]} rates @param {keyof Rates} name */
export function currentRate(rates, name) {
  const recent = rates.slice(-SMOOTHING);
  return recent.length ? compact(recent.reduce((sum, r) => sum + r[name], 0) / recent.length) : '–';
}

export class RateChart extends Chart {
  /** @param {string} subject @param {boolean} small */
  constructor(subject, small) {
    super(`Messages a second: ${subject}`, { small, fromZero: true, format: compact });
  }

  /** @param {Rates[]} rates */
  show(rates) {
    const names = ['published', 'received', ...(rates.some((r) => r.failed > 0) ? ['failed'] : [])];
    this.draw(names.map((name) => ({ name, points: rates.map((r) => [r.time, r[name]]) })));
  }
}
