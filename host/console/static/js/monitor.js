// Follows the services, and turns their counts into rates.

import { repeat } from './timing.js';

/**
 * @typedef {object} Service
 * @property {string} name
 * @property {string} type
 * @property {string} source
 * @property {'ACTIVE' | 'PAUSED'} state
 * @property {string[]} pauseReasons
 * @property {string} error
 * @property {number} received
 * @property {number} published
 * @property {number} failed
 * @property {number} skipped
 * @property {number} inFlight
 * @property {number} returned
 * @property {number} redelivered
 * @property {number} outdated
 * @property {import('./held.js').Held} [held]
 * @property {boolean} standby
 * @property {boolean} hasDeadLetters
 */

/** @typedef {{time: number, received: number, published: number, failed: number}} Rates Messages a second. */

const INTERVAL_MS = 1000;
const PATIENCE_MS = 10_000;
const KEPT_MS = 300_000;
const COUNTS = ['received', 'published', 'failed'];

export class Monitor {
  /** @type {Service[] | undefined} Undefined until the first answer. */
  services;
  /** @type {Map<string, Rates[]>} */
  rates = new Map();
  /** @type {Rates[]} Of all services together. */
  total = [];
  #sampled = 0;
  #changes = new EventTarget();

  /** @param {import('./api.js').Api} api @param {AbortSignal} signal @param {(problem: string) => void} report */
  constructor(api, signal, report) {
    const poll = async () => this.#take((await api.json('services', { signal: AbortSignal.timeout(PATIENCE_MS) })).services);
    repeat(INTERVAL_MS, signal, poll, report);
  }

  /** Calls back as soon as the services are known, and after each poll. @param {AbortSignal} signal @param {() => void} changed */
  watch(signal, changed) {
    this.#changes.addEventListener('change', changed, { signal });
    if (this.services) queueMicrotask(changed);
  }

  /** @param {Service[]} services */
  #take(services) {
    const time = Date.now();
    const before = new Map(this.services?.map((s) => [s.name, s]));
    const rates = (increase) => ({ time, ...Object.fromEntries(COUNTS.map((c) => [c, increase(c) * 1000 / (time - this.#sampled)])) });
    // Counts start again with the host.
    const increase = (s, c) => Math.max(s[c] - (before.get(s.name) ?? s)[c], 0);
    const extend = (past, latest) => [...past.filter((r) => r.time > time - KEPT_MS), latest];
    if (this.services) {
      this.rates = new Map(services.map((s) => [s.name, extend(this.rates.get(s.name) ?? [], rates((c) => increase(s, c)))]));
      this.total = extend(this.total, rates((c) => services.reduce((sum, s) => sum + increase(s, c), 0)));
    }
    this.services = services;
    this.#sampled = time;
    this.#changes.dispatchEvent(new Event('change'));
  }
}
