// The plot of a numeric topic: what the gateway has retained, and then what arrives.

import { Chart } from './chart.js';
import { el, setText } from './dom.js';
import { plural } from './format.js';
import { sleep } from './timing.js';

const MAX_POINTS = 2000;
/** History comes oldest first, so the end of a longer one is too far away to fetch. */
const MAX_HISTORY = 50_000;
/** Someone who holds an arrow key down passes many topics. */
const SETTLE_MS = 100;

export class Plot {
  /** @type {{sequence: number, time: number, value: number}[]} */
  #events = [];
  #chart;
  #caption = el('figcaption.muted');
  #note = '';

  /** @param {import('./api.js').Api} api @param {string} path @param {AbortSignal} signal */
  constructor(api, path, signal) {
    this.#chart = new Chart(`Values of ${path}`, {});
    this.element = el('figure', {}, this.#chart.element, this.#caption);
    this.#readHistory(api, path, signal).catch((error) => (this.#note = ` No history: ${error.message}`)).then(() => this.draw());
  }

  /** @param {import('./event.js').TopicEvent} event */
  add({ sequence, time, value }) {
    // Each new subscription repeats the newest values.
    if (Number(sequence) <= this.#events.at(-1)?.sequence && time <= this.#events.at(-1).time) return;
    if (this.#events.push({ sequence: Number(sequence), time, value: Number(value) }) > MAX_POINTS) this.#events.shift();
  }

  draw() {
    const points = this.#events.filter((e) => Number.isFinite(e.value)).map((e) => [e.time, e.value]);
    this.#chart.draw([{ name: 'published', points }]);
    setText(this.#caption, `The last ${plural(points.length, 'value')}.${this.#note}`);
  }

  /** @param {import('./api.js').Api} api @param {string} path @param {AbortSignal} signal */
  async #readHistory(api, path, signal) {
    await sleep(SETTLE_MS, signal);
    const { events, next } = await api.json('history', { query: { path, limit: MAX_HISTORY }, signal });
    if (next) throw new Error('it is too long to load. “sluice history” reads all of it.');
    const arrived = this.#events;
    this.#events = [];
    for (const e of events.slice(-MAX_POINTS)) this.add({ ...e, time: Date.parse(e.timestamp) });
    for (const e of arrived) this.add(e);
  }
}
