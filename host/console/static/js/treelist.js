// Shows a tree of any size: only the rows in sight exist.

import { arrange, assign, el, setText } from './dom.js';
import { line, plural } from './format.js';

/** @typedef {import('./tree.js').Branch} Branch */

const ROW_PX = 32;

export class TreeList {
  /** @type {Branch[]} */
  visible = [];
  /** @type {Branch | undefined} */
  selected;
  #tree;
  #changed;
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #canvas = el('div', { role: 'none' });

  /** @param {import('./tree.js').Tree} tree @param {AbortSignal} signal @param {() => void} changed Asks for a draw. */
  constructor(tree, signal, changed) {
    this.#tree = tree;
    this.#changed = changed;
    this.element = el('div.tree', { role: 'tree', 'aria-label': 'Topics', tabindex: 0, scroll: changed, keydown: (e) => this.#press(e) }, this.#canvas);
    this.element.style.setProperty('--row', `${ROW_PX}px`);
    const observer = new ResizeObserver(changed);
    observer.observe(this.element);
    signal.addEventListener('abort', () => observer.disconnect());
  }

  /** @param {Map<string, import('./live.js').Reading>} readings */
  draw(readings) {
    const { rows } = this.#tree;
    this.#canvas.style.height = `${rows.length * ROW_PX}px`;
    const { scrollTop, clientHeight } = this.element;
    const first = Math.floor(scrollTop / ROW_PX);
    this.visible = rows.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_PX));
    this.#rows = new Map(this.visible.map(({ path }) => [path, this.#rows.get(path) ?? this.#row(path)]));
    this.visible.forEach((branch, i) => this.#paint(branch, first + i, readings.get(branch.path) ?? {}));
    arrange(this.#canvas, [...this.#rows.values()]);
    assign(this.element, { 'aria-activedescendant': this.#rows.get(this.selected?.path)?.id });
  }

  /** Selects the first topic, for a search that is done. */
  enter() {
    this.element.focus();
    this.#select(this.#tree.rows.findIndex((branch) => branch.isTopic));
  }

  /** @param {string} path */
  #row(path) {
    const click = () => {
      this.selected = this.visible.find((branch) => branch.path === path);
      if (this.selected.children) this.#tree.toggle(this.selected);
      this.#changed();
    };
    return el('div.row', { role: 'treeitem', title: line(path), click }, el('span.name'), el('span.value'), el('span.badge.warn'));
  }

  /** @param {Branch} branch @param {number} index @param {import('./live.js').Reading} reading */
  #paint(branch, index, { latest, stale, removed }) {
    const row = assign(this.#rows.get(branch.path), {
      id: `row-${index}`,
      'aria-level': branch.level,
      'aria-selected': branch.path === this.selected?.path,
      'aria-expanded': branch.children && this.#tree.isOpen(branch),
    });
    row.style.top = `${index * ROW_PX}px`;
    row.style.setProperty('--level', branch.level - 1);
    row.classList.toggle('faded', !branch.isTopic || Boolean(stale || removed));
    const [name, value, mark] = row.children;
    setText(name, line(branch.name));
    setText(value, branch.isTopic ? line(latest?.value ?? '') : plural(branch.below, 'topic'));
    setText(mark, removed ? 'removed' : stale ? 'stale' : '');
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { rows } = this.#tree;
    const at = rows.findIndex(({ path }) => path === this.selected?.path);
    const branch = rows[at];
    const open = branch && this.#tree.isOpen(branch);
    const page = Math.max(this.visible.length - 2, 1);
    const toggle = () => {
      if (branch?.children) this.#tree.toggle(branch);
      return at;
    };
    const move = {
      ArrowDown: () => at + 1,
      ArrowUp: () => at - 1,
      PageDown: () => at + page,
      PageUp: () => at - page,
      Home: () => 0,
      End: () => rows.length - 1,
      ArrowRight: () => (open ? at + 1 : toggle()),
      ArrowLeft: () => (open ? toggle() : branch?.level > 1 ? rows.indexOf(branch.parent) : at),
      Enter: toggle,
      ' ': toggle,
    }[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#select(move());
  }

  /** @param {number} index */
  #select(index) {
    const { rows } = this.#tree;
    const at = Math.max(Math.min(index, rows.length - 1), 0);
    const { scrollTop, clientHeight } = this.element;
    this.selected = rows[at];
    this.element.scrollTop = Math.max(Math.min(scrollTop, at * ROW_PX), (at + 1) * ROW_PX - clientHeight);
    this.#changed();
  }
}
