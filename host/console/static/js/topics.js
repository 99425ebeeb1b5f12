// The Topics view.

import { el, refill, setText } from './dom.js';
import { count, plural } from './format.js';
import { Live } from './live.js';
import { coalesce } from './timing.js';
import { TopicPane } from './topic.js';
import { Tree } from './tree.js';
import { TreeList } from './treelist.js';
import { alert, badge, empty, heading, search } from './widgets.js';

const DRAW_MS = 100;
const SEARCH_MS = 120;
const MODES = {
  live: ['Live', 'good'],
  sampled: ['Sampled: too fast to show every update', 'plain'],
  lost: ['Reconnecting', 'warn'],
};

/** @param {import('./catalog.js').Catalog} catalog @param {string} needle */
function nothing({ loading, problem }, needle) {
  if (loading) return empty('Loading…', '');
  if (problem) return empty('The topics could not be read', 'Trying again…');
  if (needle) return empty('No topic matches', 'The search looks for the text anywhere in a path, in any case.');
  return empty('No topics yet', 'A topic appears when a service publishes a value that is retained.');
}

/** @param {import('./main.js').Context} context */
export function topicsView({ api, catalog, signal }) {
  let needle = '';
  const drawSoon = coalesce(DRAW_MS, draw);
  const tree = new Tree();
  const list = new TreeList(tree, signal, draw);
  const pane = new TopicPane(api, signal);
  const live = new Live(api, signal, (value) => {
    if (value) pane.record(value);
    drawSoon();
  });
  const finder = search('Search topics', { input: coalesce(SEARCH_MS, find), keydown: leaveSearch });
  const [problem, summary, mode, placeholder] = [alert(), el('p.muted', { role: 'status' }), el('span'), el('div.placeholder')];

  function find() {
    const typed = finder.value.trim().toLowerCase();
    if (typed === needle) return;
    catalog.cover((needle = typed));
    list.element.scrollTop = 0;
    draw();
  }

  /** @param {KeyboardEvent} event */
  function leaveSearch(event) {
    if (event.key !== 'Enter' && event.key !== 'ArrowDown') return;
    event.preventDefault();
    find();
    list.enter();
  }

  function draw() {
    if (signal.aborted) return;
    tree.update(catalog.paths, needle);
    list.draw(live.readings);
    const selected = list.selected?.isTopic ? list.selected.path : undefined;
    live.want(new Set([...list.visible, list.selected].filter((branch) => branch?.isTopic).map((branch) => branch.path)));
    pane.draw(selected, live.readings.get(selected));
    const found = needle ? `${count(tree.size)} matching` : plural(tree.size, 'topic');
    setText(summary, found + (catalog.loading ? ', loading…' : catalog.partial ? ', and more: search to narrow them' : ''));
    setText(problem, catalog.problem || (live.readings.size ? live.problem : ''));
    refill(mode, live.readings.size > 0 && badge(...MODES[live.mode]));
    refill(placeholder, tree.size === 0 && nothing(catalog, needle));
  }

  catalog.watch(signal, drawSoon);
  const refresh = el('button', { click: () => catalog.refresh(), title: 'Look for new topics now' }, 'Refresh');
  return el('div.stack.topics', {}, heading('Topics', el('div.actions', {}, finder, refresh)), problem,
    el('div.panes', {}, el('section.card.browser', {}, el('div.toolbar', {}, summary, mode), placeholder, list.element), pane.element));
}
