// Arranges paths as a tree, and the open part of the tree as rows.

/**
 * @typedef {object} Branch
 * @property {string} name
 * @property {string} path
 * @property {number} level 1 at the top.
 * @property {boolean} isTopic A topic may have children too.
 * @property {number} below How many topics are under it.
 * @property {Branch} [parent]
 * @property {Map<string, Branch>} [children]
 */

/** A tree of no more topics starts open. */
const SMALL = 200;

export class Tree {
  /** @type {Branch[]} */
  rows = [];
  /** How many topics match the search. */
  size = 0;
  #root;
  #paths;
  #needle = '';
  /** @type {Map<string, boolean>} What the operator has opened or closed. */
  #chosen = new Map();
  #startsOpen = true;

  /** @param {string[]} paths @param {string} needle In lower case. */
  update(paths, needle) {
    if (paths === this.#paths && needle === this.#needle) return;
    if (needle !== this.#needle) this.#chosen.clear();
    // Branches must not snap shut because a few topics were added.
    if (needle !== this.#needle || paths.length > 2 * this.size) this.#startsOpen = needle !== '' || paths.length <= SMALL;
    [this.#paths, this.#needle] = [paths, needle];
    this.#root = { level: 0, below: 0 };
    for (const path of paths) if (path.toLowerCase().includes(needle)) this.#add(path);
    this.size = this.#root.below;
    this.#flatten();
  }

  /** @param {Branch} branch */
  isOpen(branch) {
    return Boolean(branch.children) && (this.#chosen.get(branch.path) ?? (this.#startsOpen || branch.parent.children.size === 1));
  }

  /** @param {Branch} branch */
  toggle(branch) {
    this.#chosen.set(branch.path, !this.isOpen(branch));
    this.#flatten();
  }

  /** @param {string} path */
  #add(path) {
    let parent = this.#root;
    let end = -1;
    for (const name of path.split('/')) {
      end += 1 + name.length;
      parent.below++;
      parent.children ??= new Map();
      if (!parent.children.has(name)) {
        parent.children.set(name, { name, path: path.slice(0, end), level: parent.level + 1, isTopic: false, below: 0, parent, children: undefined });
      }
      parent = parent.children.get(name);
    }
    parent.isTopic = true;
  }

  #flatten() {
    this.rows = [];
    const visit = (parent) => parent.children?.forEach((branch) => {
      this.rows.push(branch);
      if (this.isOpen(branch)) visit(branch);
    });
    visit(this.#root);
  }
}
