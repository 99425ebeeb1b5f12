// The broker connections, and who runs what when the gateway has several hosts.

import { el, refill, setText } from './dom.js';
import { count, time } from './format.js';
import { repeat } from './timing.js';
import { alert, badge, table } from './widgets.js';

/** @typedef {{id: string, name: string, started: string, services: string[] | null}} Host */
/** @typedef {{name: string, address: string, product: string, version: string, connected: boolean, connects: number}} Connection */

const INTERVAL_MS = 3000;

/** @param {Host[]} hosts */
const hostsCard = (hosts) => el('section.card.hosts', {},
  el('h2', {}, 'Hosts', el('small', {}, 'Counts, connections and plugins are those of the host that serves this page.')),
  table(['Host', 'Started', 'Runs'], hosts.map((h) => [
    el('div', {}, el('b', {}, h.name), el('p.muted', {}, h.id)),
    time(h.started),
    h.services?.length ? el('div.badges', {}, ...h.services.map((name) => badge(name))) : 'Nothing',
  ])));

/** @param {Connection[]} connections */
const connectionsCard = (connections) => el('section.card', {},
  el('h2', {}, 'Broker connections'),
  table(['Name', 'State', 'Address', 'Broker', 'Connects'], connections.map((c) => [
    el('b', {}, c.name),
    c.connected ? badge('Connected', 'good') : badge('Not connected', 'warn'),
    el('code', {}, c.address),
    `${c.product} ${c.version}`.trim() || '–',
    count(c.connects),
  ])));

/** @param {import('./main.js').Context} context */
export function hostsPanel({ api, signal }) {
  const problem = alert();
  const cards = el('div.stack');
  repeat(INTERVAL_MS, signal, async () => {
    const [{ hosts }, { connections }] = await Promise.all([api.json('hosts', { signal }), api.json('connections', { signal })]);
    refill(cards, hosts.length > 1 && hostsCard(hosts), connections.length > 0 && connectionsCard(connections));
  }, (text) => setText(problem, text && `Hosts and connections: ${text}`));
  return el('div.stack', {}, problem, cards);
}
