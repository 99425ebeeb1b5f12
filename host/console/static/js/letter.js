// One dead letter in full.

import { el } from './dom.js';
import * as format from './format.js';
import { indent, members } from './json.js';
import { facts } from './widgets.js';

const SECTIONS = { properties: 'Properties', fields: 'Fields', annotations: 'Annotations' };
const MAX_ENTRIES = 500;

/** @param {{type?: string, body?: string, bodyBase64?: string}} message @param {string} raw */
function body({ type, body: text, bodyBase64 }, raw) {
  if (text !== undefined) return ['Body', format.block(text, type === 'JSON' ? indent : String)];
  return bodyBase64 ? ['Body, in base64', format.block(bodyBase64)] : ['The AMQP message, in base64', format.block(raw ?? '')];
}

/** @param {string} title @param {string} json An object. */
function section(title, json) {
  const entries = [...members(json)];
  const cut = entries.length > MAX_ENTRIES ? `, the first ${MAX_ENTRIES} of ${format.count(entries.length)}` : '';
  return [el('h3', {}, title + cut), facts(entries.slice(0, MAX_ENTRIES).map(([name, value]) => [format.line(name), el('code', {}, format.value(value))]))];
}

/**
 * Gives a dialog that opens once it is in the page.
 * @param {string} text The API's answer, still as text so that numbers stay exact.
 * @param {(verb: 'resend' | 'delete') => void} act
 */
export function showLetter(text, act) {
  const letter = JSON.parse(text);
  const message = members(members(text).get('message') ?? '{}');
  const [title, content] = body(letter.message ?? {}, letter.rawBase64);
  const choose = (verb) => () => {
    dialog.close();
    if (verb) act(verb);
  };
  const dialog = el('dialog.card.letter', { 'aria-label': `Dead letter ${letter.id}`, close: () => dialog.remove() },
    el('div.heading', {}, el('h2', {}, 'Dead letter ', el('code', {}, letter.id)),
      el('div.actions', {},
        el('button.resend', { click: choose('resend') }, 'Resend'),
        el('button.delete.danger', { click: choose('delete') }, 'Delete'),
        el('button.quiet', { click: choose(), autofocus: '' }, 'Close'))),
    el('p.notice.bad.error', {}, format.block([letter.reason, letter.unreadable].filter(Boolean).join('\n'))),
    facts([
      ['Time', format.time(letter.time)], ['From', letter.origin], ['Attempts', format.count(letter.attempts)],
      ['Size', format.plural(letter.size, 'byte')], ['Content type', letter.message?.contentType], ...Object.entries(letter.tracked ?? {}),
    ]),
    el('h3', {}, title), el('pre', { tabindex: 0 }, content),
    ...Object.entries(SECTIONS).filter(([key]) => message.has(key)).flatMap(([key, name]) => section(name, message.get(key))));
  queueMicrotask(() => dialog.showModal());
  return dialog;
}
