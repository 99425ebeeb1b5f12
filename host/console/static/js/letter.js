// One dead letter in full.

import { el } from './dom.js';
import * as format from './format.js';
import { members } from './json.js';
import { messageDetails, textBlock } from './message.js';
import { facts } from './widgets.js';

/**
 * Gives a dialog that opens once it is in the page.
 * @param {string} text The API's answer, still as text so that numbers stay exact.
 * @param {(verb: 'resend' | 'delete') => void} act
 */
export function showLetter(text, act) {
  const letter = JSON.parse(text);
  const choose = (verb) => () => {
    dialog.close();
    if (verb) act(verb);
  };
  const dialog = el('dialog.card.message.letter', { 'aria-label': `Dead letter ${letter.id}`, close: () => dialog.remove() },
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
    ...(letter.message ? messageDetails(members(text).get('message')) : textBlock('The AMQP message, in base64', format.block(letter.rawBase64 ?? ''))));
  queueMicrotask(() => dialog.showModal());
  return dialog;
}
