// Keeps the values of the topics on screen current, at a cost to the gateway that does not grow with their rates.

import { lines } from './api.js';
import { parseEvent, parseTopics } from './event.js';
import { union } from './selector.js';
import { sleep } from './timing.js';

/** @typedef {import('./event.js').TopicEvent} TopicEvent */
/** @typedef {{latest?: TopicEvent, stale?: boolean, removed?: boolean}} Reading */

// Nobody can read more than this. Past it the subscription gives way to polling, and is tried again later.
const EVENTS_A_SECOND = 500;
const CHARS_A_SECOND = 1_000_000;
const POLLS = 15;
const POLL_MS = 1000;
const RETRY_MS = 2000;
/** Scrolling must rest this long before there is a new subscription. */
const SETTLE_MS = 120;

export class Live {
  /** @type {Map<string, Reading>} */
  readings = new Map();
  /** @type {'live' | 'sampled' | 'lost'} */
  mode = 'live';
  /** Why the mode is 'lost'. */
  problem = '';
  #api;
  #changed;
  #signal;
  #run = new AbortController();

  /** @param {import('./api.js').Api} api @param {AbortSignal} signal @param {(value?: TopicEvent) => void} changed */
  constructor(api, signal, changed) {
    this.#api = api;
    this.#changed = changed;
    this.#signal = signal;
    signal.addEventListener('abort', () => this.#run.abort());
    document.addEventListener('visibilitychange', () => this.#restart(), { signal });
  }

  /** @param {Set<string>} paths */
  want(paths) {
    if (paths.size === this.readings.size && [...paths].every((path) => this.readings.has(path))) return;
    this.readings = new Map([...paths].map((path) => [path, this.readings.get(path) ?? {}]));
    this.#restart();
  }

  async #restart() {
    this.#run.abort();
    if (this.readings.size === 0 || document.hidden || this.#signal.aborted) return;
    const { signal } = (this.#run = new AbortController());
    for (await sleep(SETTLE_MS, signal); !signal.aborted;) {
      const call = { query: { selector: union([...this.readings.keys()]) }, signal };
      try {
        await this.#stream(call);
        await this.#poll(call);
      } catch (error) {
        if (!signal.aborted) this.#enter('lost', error.message);
        await sleep(RETRY_MS, signal);
      }
    }
  }

  /** Returns when the updates are too many. @param {import('./api.js').Call} call */
  async #stream(call) {
    const response = await this.#api.request('subscribe', call);
    const opened = Date.parse(response.headers.get('Date'));
    const unseen = new Set(this.readings.keys());
    this.#enter('live');
    let load = 0;
    let since = performance.now();
    for await (const line of lines(response)) {
      if (!line.startsWith('data: ')) continue;
      const event = parseEvent(line.slice('data: '.length));
      if (event.event === 'closed') throw new Error(event.error);
      // A subscription starts with the values, and then names the topics that are stale.
      const first = !event.event && unseen.delete(event.path);
      if (first) this.readings.get(event.path).stale = false;
      this.#take(event);
      if (first || event.event || event.time < opened) continue;
      if (performance.now() - since > 1000) [load, since] = [0, performance.now()];
      load += 1 / EVENTS_A_SECOND + line.length / CHARS_A_SECOND;
      if (load > 1) return;
    }
    throw new Error('the gateway ended the subscription');
  }

  /** @param {import('./api.js').Call} call */
  async #poll(call) {
    this.#enter('sampled');
    for (let i = 0; i < POLLS; i++) {
      const page = await this.#api.text('topics', call);
      for (const event of parseTopics(page)) this.#take(event);
      await sleep(POLL_MS * Math.max(page.length / CHARS_A_SECOND, 1), call.signal);
    }
  }

  /** @param {TopicEvent} event */
  #take(event) {
    const reading = this.readings.get(event.path);
    if (!reading) return;
    reading.removed = event.event === 'removed';
    if (event.event) reading.stale = event.event === 'stale';
    else reading.latest = event;
    this.#changed(event.event ? undefined : event);
  }

  /** @param {Live['mode']} mode */
  #enter(mode, problem = '') {
    this.mode = mode;
    this.problem = problem;
    this.#changed();
  }
}
