// The message that a service is paused on, or is waiting to try again.

import { el } from './dom.js';
import * as format from './format.js';
import { members } from './json.js';
import { messageDetails } from './message.js';
import { facts } from './widgets.js';

/** @typedef {{id: string, since: string, error: string, attempts: number, size: number}} Held */

/** @param {Held} held */
export const heldSummary = ({ id, since, attempts, size }) =>
  ['Message ', el('code', {}, id), ` · ${format.plural(size, 'byte')} · held since ${format.time(since)} · ${format.plural(attempts, 'attempt')}`];

/**
 * Gives a dialog that opens once it is in the page.
 * @param {string} text The status's member "held", still as text so that numbers stay exact.
 * @param {((id: string) => void) | false} moveAside
 */
export function showHeld(text, moveAside) {
  const held = JSON.parse(text);
  const dialog = el('dialog.card.message.held', { 'aria-label': `Held message ${held.id}`, close: () => dialog.remove() },
    el('div.heading', {}, el('h2', {}, 'Held message ', el('code', {}, held.id)),
      el('div.actions', {},
        moveAside && el('button.move-aside.danger', { click: () => { dialog.close(); moveAside(held.id); } }, 'Move aside'),
        el('button.quiet', { click: () => dialog.close(), autofocus: '' }, 'Close'))),
    el('p.notice.bad.error', {}, format.block(held.error)),
    facts([
      ['Since', format.time(held.since)], ['Attempts', format.count(held.attempts)],
      ['Size', format.plural(held.size, 'byte')], ['Content type', held.message?.contentType],
    ]),
    ...(held.message ? messageDetails(members(text).get('message')) : [el('p.muted', {}, 'Its content cannot be shown.')]));
  queueMicrotask(() => dialog.showModal());
  return dialog;
}
