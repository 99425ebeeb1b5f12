// Shows the view that the address names.

import { Catalog } from './catalog.js';
import { assign, byId, fill, setText } from './dom.js';
import { lettersView } from './letters.js';
import { Monitor } from './monitor.js';
import { pluginsView } from './plugins.js';
import { servicesView } from './services.js';
import { keepSession } from './session.js';
import { offerTheme } from './theme.js';
import { topicsView } from './topics.js';

/**
 * @typedef {object} Context What a view is given.
 * @property {import('./api.js').Api} api
 * @property {Monitor} monitor
 * @property {Catalog} catalog
 * @property {URLSearchParams} parameters From the address.
 * @property {AbortSignal} signal Aborts when the view is left.
 */

/** @type {Map<string, (context: Context) => HTMLElement>} */
const views = new Map([
  ['#/services', servicesView],
  ['#/topics', topicsView],
  ['#/dead-letters', lettersView],
  ['#/plugins', pluginsView],
]);
const links = [...document.querySelectorAll('nav a')];

/** @param {import('./api.js').Api} api @param {AbortSignal} signal */
function run(api, signal) {
  const monitor = new Monitor(api, signal, (problem) => {
    setText(byId('offline'), problem && `${problem} What you see may be out of date. Trying again…`);
  });
  monitor.watch(signal, () => setText(byId('paused-count'), String(monitor.services.filter((s) => s.state === 'PAUSED').length || '')));

  const catalog = new Catalog(api);
  let visit = new AbortController();
  function route() {
    visit.abort();
    visit = new AbortController();
    const [name, query] = location.hash.split('?');
    const current = links.find((link) => link.hash === name) ?? links[0];
    for (const link of links) assign(link, { 'aria-current': link === current ? 'page' : undefined });
    document.title = `${current.firstChild.textContent.trim()} · Sluice`;
    const view = views.get(current.hash)({ api, monitor, catalog, parameters: new URLSearchParams(query), signal: visit.signal });
    fill(byId('view'), view).focus({ preventScroll: true });
  }
  addEventListener('hashchange', route, { signal });
  addEventListener('keydown', shortcut, { signal });
  signal.addEventListener('abort', () => {
    visit.abort();
    fill(byId('view'));
  });
  route();
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest('input[type=search], select, dialog')) return;
  if (event.key === '/') {
    event.preventDefault();
    document.querySelector('input[type=search]')?.focus();
  }
  links.find((link) => link.getAttribute('aria-keyshortcuts') === event.key)?.click();
}

offerTheme(byId('theme'));
keepSession(run);
