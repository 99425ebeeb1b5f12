// The paths of the gateway's topics. To hear of new ones by subscription would mean taking every update of every
// topic, so the list is read again instead, the less often the more it costs.

import { containing } from './selector.js';
import { sleep } from './timing.js';

const PAGE = 10_000;
const MAX_PAGES = 25;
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
  /** When the list is to be read again. */
  #due = 0;
  #api;
  #changed;
  #signal;
  #run = new AbortController();

  /** @param {import('./api.js').Api} api */
  constructor(api) {
    this.#api = api;
  }

  /** Keeps the paths current for one visit. A long list is kept from the last. @param {AbortSignal} signal @param {() => void} changed */
  watch(signal, changed) {
    this.#changed = changed;
    this.#signal = signal;
    signal.addEventListener('abort', () => this.#run.abort());
    if (this.#needle || this.paths.length <= PAGE) [this.#needle, this.#due] = ['', 0];
    this.#follow();
  }

  refresh() {
    [this.loading, this.#due] = [true, 0];
    this.#changed();
    this.#follow();
  }

  /** Makes sure that the paths come to include those with this text. @param {string} needle */
  cover(needle) {
    // A list that is still loading may yet turn out to be partial.
    if (!this.loading && !this.partial && needle.includes(this.#needle)) return;
    this.#needle = needle;
    this.refresh();
  }

  async #follow() {
    this.#run.abort();
    if (this.#signal.aborted) return;
    const { signal } = (this.#run = new AbortController());
    for (;;) {
      await sleep(this.#due - Date.now(), signal);
      const began = performance.now();
      const problem = document.hidden && !this.loading ? this.problem : await this.#read(signal).then(() => '', (error) => error.message);
      if (signal.aborted) return;
      const rest = problem ? 0 : (performance.now() - began) * REST_FACTOR;
      [this.problem, this.loading] = [problem, false];
      this.#due = Date.now() + Math.max(rest, LEAST_REST_MS);
      this.#changed();
    }
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    let [paths, pages, cursor] = [[], 0, ''];
    do {
      const query = { pathsOnly: true, limit: PAGE, cursor, selector: this.#needle && containing(this.#needle) };
      const { topics, next } = await this.#api.json('topics', { query, signal });
      [paths, cursor] = [paths.concat(topics.map((t) => t.path)), next];
      if (paths.length > this.paths.length) {
        this.paths = paths;
        this.#changed();
      }
    } while (cursor && ++pages < MAX_PAGES);
    this.partial = Boolean(cursor);
    if (paths.some((path, i) => path !== this.paths[i]) || paths.length !== this.paths.length) this.paths = paths;
  }
}
