// Builds elements. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {string} spec A tag name and its classes, as in "p.muted".
 * @param {Record<string, unknown>} [attributes] A function is the listener of the event with its name.
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function el(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split('.');
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(assign(element, attributes), ...children);
}

/** @param {string} tag @param {Record<string, unknown>} attributes */
export function svg(tag, attributes) {
  return assign(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes);
}

/** @template {Element} E @param {E} element @param {Record<string, unknown>} attributes @returns {E} */
export function assign(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name, value);
    else if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  return element;
}

/** @template {Element} E @param {E} element @param {...Child} children @returns {E} */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter(Boolean));
  return element;
}

/** Leaves equal text alone, so that a selection in it survives. @param {Node} node @param {string} text */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Like setText, for content that has no listeners. @param {Element} element @param {...Child} children */
export function refill(element, ...children) {
  const next = fill(element.cloneNode(), ...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

/** Moves only the children that are out of place, since a move loses the focus. @param {Element} parent @param {Element[]} children */
export function arrange(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  children.forEach((child, i) => parent.children[i] === child || parent.insertBefore(child, parent.children[i] ?? null));
}

/** @param {string} id */
export const byId = (id) => document.getElementById(id);
