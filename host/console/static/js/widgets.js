// The small parts that several views share.

import { byId, el } from './dom.js';

/** @typedef {import('./dom.js').Child} Child */

/** @param {string} title @param {...Child} tools */
export const heading = (title, ...tools) => el('div.heading', {}, el('h1', {}, title), ...tools);

/** @param {string} title @param {string} advice */
export const empty = (title, advice) => el('div.empty', {}, el('strong', {}, title), el('p', {}, advice));

/** @param {string} text @param {'good' | 'warn' | 'bad' | 'plain'} [tone] */
export const badge = (text, tone = 'plain') => el(`span.badge.${tone}`, {}, text);

/** A place for an error, invisible while it has no text. */
export const alert = () => el('p.notice.bad', { role: 'alert' });

/** @param {string} label @param {Record<string, unknown>} listeners */
export const search = (label, listeners) =>
  el('input', { type: 'search', placeholder: label, 'aria-label': label, spellcheck: false, ...listeners });

/** @param {[string, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  el('dl.facts', {}, ...pairs.filter(([, value]) => value).flatMap(([name, value]) => [el('dt', {}, name), el('dd', {}, value)]));

/** @param {Child[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const row = (cells) => el('tr', {}, ...cells.map((cell) => el('td', {}, cell)));
  const head = el('tr', {}, ...columns.map((name) => el('th', { scope: 'col' }, name)));
  return el('div.scroll', {}, el('table', {}, el('thead', {}, head), el('tbody', {}, ...rows.map(row))));
}

/**
 * Asks before something that cannot be undone. The focus starts on Cancel.
 * @param {string} question @param {string} consequence @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirm(question, consequence, verb) {
  return new Promise((resolve) => {
    const answer = (agreed) => () => {
      dialog.close();
      dialog.remove();
      resolve(agreed);
    };
    const dialog = el('dialog.card', { 'aria-label': question, close: answer(false) },
      el('h2', {}, question),
      el('p.muted', {}, consequence),
      el('div.actions', {}, el('button', { click: answer(false) }, 'Cancel'), el('button.primary.danger', { click: answer(true) }, verb)));
    document.body.append(dialog);
    dialog.showModal();
  });
}

let toastTimer = 0;

/** Tells briefly how an action went. @param {string} text */
export function toast(text) {
  byId('toast').textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId('toast').replaceChildren(), 4000);
}
