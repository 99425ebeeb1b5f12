// A message's body and metadata, as text.

import { el } from './dom.js';
import * as format from './format.js';
import { indent, members } from './json.js';
import { facts } from './widgets.js';

const SECTIONS = { properties: 'Properties', fields: 'Fields', annotations: 'Annotations' };
const MAX_ENTRIES = 500;

/** @param {string} title @param {string} content */
export const textBlock = (title, content) => [el('h3', {}, title), el('pre', { tabindex: 0 }, content)];

/** @param {{type?: string, body?: string, bodyBase64?: string}} message */
function body({ type, body: text, bodyBase64 = '' }) {
  if (text === undefined) return textBlock('Body, in base64', format.block(bodyBase64));
  return textBlock('Body', format.block(text, type === 'JSON' ? indent : String));
}

/** @param {string} title @param {string} json An object. */
function section(title, json) {
  const entries = [...members(json)];
  const cut = entries.length > MAX_ENTRIES ? `, the first ${MAX_ENTRIES} of ${format.count(entries.length)}` : '';
  return [el('h3', {}, title + cut), facts(entries.slice(0, MAX_ENTRIES).map(([name, value]) => [format.line(name), el('code', {}, format.value(value))]))];
}

/** @param {string} json The API's form of a message, still as text so that numbers stay exact. */
export function messageDetails(json) {
  const message = members(json);
  return [...body(JSON.parse(json)), ...Object.entries(SECTIONS).filter(([key]) => message.has(key)).flatMap(([key, name]) => section(name, message.get(key)))];
}
