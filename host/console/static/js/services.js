// The Services view.

import { arrange, el, refill } from './dom.js';
import { count } from './format.js';
import { hostsPanel } from './hosts.js';
import { currentRate, RateChart } from './rates.js';
import { ServiceRow } from './service.js';
import { empty, heading, search } from './widgets.js';

/** @param {import('./main.js').Context} context */
export function servicesView(context) {
  const { api, monitor, signal } = context;
  const filter = search('Filter services', { input: show });
  const figures = el('dl.figures');
  const chart = new RateChart('all services', false);
  const list = el('div.card', {}, empty('Loading…', ''));
  /** @type {Map<string, ServiceRow>} */
  let rows = new Map();

  function show() {
    const { services = [], total, rates } = monitor;
    const figure = (name, label, value, unit) => el(`div.${name}`, {}, el('dt', {}, label), el('dd', {}, value, el('small', {}, unit)));
    refill(figures,
      figure('active', 'Active', count(services.filter((s) => s.state === 'ACTIVE').length), ` of ${count(services.length)}`),
      figure('received', 'Received', currentRate(total, 'received'), ' /s'),
      figure('published', 'Published', currentRate(total, 'published'), ' /s'),
      figure('failed', 'Failed', currentRate(total, 'failed'), ' /s'));
    chart.show(total);

    const wanted = services.filter((s) => `${s.name} ${s.type} ${s.source}`.toLowerCase().includes(filter.value.trim().toLowerCase()));
    rows = new Map(wanted.map((s) => [s.name, rows.get(s.name) ?? new ServiceRow(api, s.name)]));
    for (const s of wanted) rows.get(s.name).show(s, rates.get(s.name) ?? []);
    if (wanted.length) arrange(list, [...rows.values()].map((row) => row.element));
    else if (services.length) refill(list, empty('No service matches', 'The filter looks at names, types and sources.'));
    else refill(list, empty('No services yet', 'Add one to the configuration file, or with “sluice service add”.'));
  }

  monitor.watch(signal, show);
  return el('div.stack', {}, heading('Services', filter), el('section.card.overview', {}, figures, chart.element), list, hostsPanel(context));
}
