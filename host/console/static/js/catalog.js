// The paths of the gateway's topics. To hear of new ones by subscription would mean taking every update of every
// topic, so the list is read again instead, the less often the more it costs.

import { containing } from './selector.js';
import { sleep } from './timing.js';

const PAGE = 10_000;
const MAX_PATHS = 250_000;
const MAX_CHARS = 200_000_000;
const LEAST_REST_MS = 2000;
/** Listing takes at most a hundredth of the time. */
const REST_FACTOR = 100;

export class Catalog {
  /** @type {string[]} In the gateway's order. */
  paths = [];
  loading = true;
  /** There are more topics than these, so a search has to ask the gateway. */
  partial = false;
  problem = '';
  #needle = '';
  #api;
  #changed;
  #signal;
  #run = new AbortController();

  /** @param {import('./api.js').Api} api @param {AbortSignal} signal @param {() => void} changed */
  constructor(api, signal, changed) {
    this.#api = api;
    this.#changed = changed;
    this.#signal = signal;
    signal.addEventListener('abort', () => this.#run.abort());
    this.#follow();
  }

  refresh() {
    this.loading = true;
    this.#changed();
    this.#follow();
  }

  /** Makes sure that the paths come to include those with this text. @param {string} needle */
  cover(needle) {
    if (!this.partial && needle.includes(this.#needle)) return;
    this.#needle = needle;
    this.refresh();
  }

  async #follow() {
    this.#run.abort();
    if (this.#signal.aborted) return;
    const { signal } = (this.#run = new AbortController());
    while (!signal.aborted) {
      const began = performance.now();
      const problem = document.hidden && !this.loading ? this.problem : await this.#read(signal).then(() => '', (error) => error.message);
      if (signal.aborted) return;
      const rest = problem ? 0 : (performance.now() - began) * REST_FACTOR;
      [this.problem, this.loading] = [problem, false];
      this.#changed();
      await sleep(Math.max(rest, LEAST_REST_MS), signal);
    }
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    let [paths, chars, cursor] = [[], 0, ''];
    do {
      const query = { limit: PAGE, cursor, selector: this.#needle && containing(this.#needle) };
      const text = await this.#api.text('topics', { query, signal });
      const { topics, next } = JSON.parse(text);
      [paths, chars, cursor] = [paths.concat(topics.map((t) => t.path)), chars + text.length, next];
      if (paths.length > this.paths.length) {
        this.paths = paths;
        this.#changed();
      }
    } while (cursor && paths.length < MAX_PATHS && chars < MAX_CHARS);
    this.partial = Boolean(cursor);
    if (paths.some((path, i) => path !== this.paths[i]) || paths.length !== this.paths.length) this.paths = paths;
  }
}
