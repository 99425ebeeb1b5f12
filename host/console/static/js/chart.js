// Line charts over time. The lines stretch with their box, and the labels are HTML, so nothing has to be measured.

import { el, fill, svg } from './dom.js';
import { time } from './format.js';

/** @typedef {[time: number, value: number]} Point */
/** @typedef {{name: string, points: Point[]}} Series The name is also its class. Points are oldest first. */

const SIZE = 1000;

/** Gives round values that span low to high. @param {number} low @param {number} high */
function ticks(low, high) {
  const span = Math.max(high - low, Math.abs(high) * 1e-9) || 1;
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const step = power * [1, 2, 5, 10].find((factor) => span / (power * factor) <= 4.001);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Number.isFinite(step) ? Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(12))) : [low, high];
}

export class Chart {
  #lines = svg('svg', { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: 'none' });
  #values = el('div.values');
  #times = el('div.times');
  #options;

  /**
   * @param {string} label
   * @param {{small?: boolean, fromZero?: boolean, format?: (value: number) => string}} options A small chart has no axes.
   */
  constructor(label, options) {
    this.#options = options;
    this.element = el(options.small ? 'div.spark' : 'div.chart', { role: 'img', 'aria-label': label },
      this.#lines, !options.small && this.#values, !options.small && this.#times);
  }

  /** @param {Series[]} series The first is filled. */
  draw(series) {
    const { small, fromZero, format = String } = this.#options;
    const points = series.flatMap((s) => s.points);
    if (points.length === 0) return;
    const [from, to] = [points[0][0], points.at(-1)[0]];
    const values = points.map(([, value]) => value).concat(fromZero ? [0, 1] : []);
    const marks = ticks(Math.min(...values), Math.max(...values));
    const x = (when) => ((when - from) / (to - from || 1) * SIZE).toFixed(1);
    const y = (value) => (SIZE - (value - marks[0]) / (marks.at(-1) - marks[0] || 1) * SIZE).toFixed(1);
    const trace = (s) => `M${s.points.map(([when, value]) => `${x(when)},${y(value)}`).join('L')}`;
    fill(this.#lines,
      !small && svg('path', { class: 'grid', d: marks.map((mark) => `M0,${y(mark)}H${SIZE}`).join('') }),
      svg('path', { class: `area ${series[0].name}`, d: `${trace(series[0])}V${SIZE}H0Z` }),
      ...series.toReversed().map((s) => svg('path', { class: `line ${s.name}`, d: `${trace(s)}h0` })));
    if (small) return;
    fill(this.#values, ...marks.map((mark) => el('span', {}, format(mark))));
    fill(this.#times, ...[from, (from + to) / 2, to].map((when) => el('span', {}, time(when))));
  }
}
