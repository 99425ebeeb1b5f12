// The selected topic in full.

import { el, fill, refill, setText } from './dom.js';
import * as format from './format.js';
import { Plot } from './plot.js';
import { empty } from './widgets.js';

export class TopicPane {
  element = el('section.card.topic', { 'aria-label': 'Selected topic' });
  #api;
  /** @type {string | undefined} */
  #path;
  /** @type {import('./event.js').TopicEvent | undefined} */
  #shown;
  /** @type {Plot | undefined} */
  #plot;
  #visit = new AbortController();
  #facts = el('dl.counts');
  #warning = el('p.notice.warn');
  #value = el('pre', { tabindex: 0, 'aria-label': 'Value' });

  /** @param {import('./api.js').Api} api @param {AbortSignal} signal */
  constructor(api, signal) {
    this.#api = api;
    signal.addEventListener('abort', () => this.#visit.abort());
    this.#open(undefined);
  }

  /** Takes each value, where draw sees only the latest. @param {import('./event.js').TopicEvent} event */
  record(event) {
    if (event.path === this.#path) this.#plot?.add(event);
  }

  /** @param {string | undefined} path @param {import('./live.js').Reading} [reading] */
  draw(path, { latest, stale, removed } = {}) {
    if (path !== this.#path) this.#open(path);
    setText(this.#warning, removed ? 'This topic has been removed.' : stale ? 'Stale: no host is feeding this topic, so its value may be out of date.' : '');
    if (!latest || latest === this.#shown) return;
    this.#shown = latest;
    const figures = { Type: latest.type, Updated: format.time(latest.time), Sequence: latest.sequence };
    refill(this.#facts, ...Object.entries(figures).map(([name, value]) => el('div', {}, el('dt', {}, name), el('dd', {}, value))));
    setText(this.#value, format.value(latest.value));
    const numeric = /^-?\d/.test(latest.value);
    this.#value.classList.toggle('number', numeric);
    if (numeric && !this.#plot) {
      this.#plot = new Plot(this.#api, path, this.#visit.signal);
      this.#plot.add(latest);
      this.element.append(this.#plot.element);
    }
    this.#plot?.draw();
  }

  /** @param {string | undefined} path */
  #open(path) {
    this.#visit.abort();
    [this.#path, this.#shown, this.#plot, this.#visit] = [path, undefined, undefined, new AbortController()];
    if (path) fill(this.element, el('h2', {}, path), fill(this.#facts), this.#warning, fill(this.#value));
    else fill(this.element, empty('Select a topic', 'Its whole value appears here, with a plot if it is a number.'));
  }
}
