import * as config from './config.js';
import { subscribe } from './subscribe.js';

/** @type {Map<string, HTMLElement>} */
const cards = new Map();

/** Values come from messages, so they only ever become text. @param {string} tag @param {string} textContent */
const element = (tag, textContent = '') => Object.assign(document.createElement(tag), { textContent });

subscribe(config, {
  reset() {
    cards.clear();
    document.querySelector('main').replaceChildren();
  },
  value(path, json, wasDelta) {
    if (!cards.has(path)) cards.set(path, document.querySelector('main').appendChild(element('article')));
    const value = JSON.parse(json);
    const fields = element('dl');
    for (const [name, member] of Object.entries(value instanceof Object ? value : { value })) {
      fields.append(element('dt', name), element('dd', typeof member === 'string' ? member : JSON.stringify(member)));
    }
    cards.get(path).replaceChildren(element('h2', path), fields);
    document.getElementById(wasDelta ? 'deltas' : 'whole').textContent++;
  },
  notice(path, kind) {
    cards.get(path)?.classList.toggle('stale', kind === 'stale');
    if (kind !== 'removed') return;
    cards.get(path)?.remove();
    cards.delete(path);
  },
  state(state) {
    document.getElementById('state').textContent = state === 'connected'
      ? 'Live'
      : 'No connection. Is the gateway up, and is this origin in its allowedOrigins?';
  },
});
