// The Plugins view.

import { el, refill, setText } from './dom.js';
import { block, count, time } from './format.js';
import { repeat } from './timing.js';
import { alert, badge, empty, heading } from './widgets.js';

/**
 * @typedef {object} Plugin
 * @property {string} path
 * @property {string} version
 * @property {boolean} running
 * @property {number} [pid]
 * @property {number} restarts
 * @property {string} [lastSwap]
 * @property {string} [error]
 * @property {{kind: string, name: string, summary?: string}[]} components
 */

const INTERVAL_MS = 2000;

/** @param {Plugin} plugin */
function card({ path, version, running, pid, restarts, lastSwap, error, components }) {
  const state = running ? badge('Running', error ? 'warn' : 'good') : error ? badge('Failing', 'bad') : badge('Not in use');
  const figures = { Version: version || '–', Restarts: count(restarts), 'Last swap': lastSwap ? time(lastSwap) : 'Never', Process: String(pid ?? '–') };
  return el('article.card.plugin', {},
    el('div.summary', {},
      el('div.identity', {}, el('div', {}, el('h2', {}, path.split('/').at(-1)), state), el('p.muted', {}, path)),
      el('dl.counts', {}, ...Object.entries(figures).map(([name, value]) => el('div', {}, el('dt', {}, name), el('dd', {}, value))))),
    error && el('p.notice.bad.error', {}, block(error)),
    components.length > 0 && el('div.badges', {}, ...components.map((c) =>
      el('code.badge.plain', { title: [c.kind.toLowerCase(), c.summary].filter(Boolean).join(': ') }, c.name))));
}

/** @param {import('./main.js').Context} context */
export function pluginsView({ api, signal }) {
  const problem = alert();
  const list = el('div.stack');
  const none = () => el('div.card', {}, empty('No plugins found', 'Put executables named sluice-plugin-* beside sluice, or in a plugin directory.'));
  repeat(INTERVAL_MS, signal, async () => {
    const { plugins } = await api.json('plugins', { signal });
    refill(list, ...plugins.map(card), plugins.length === 0 && none());
  }, (text) => setText(problem, text));
  return el('div.stack', {}, heading('Plugins'), problem, list);
}
