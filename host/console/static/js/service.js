// One service: its state, its counts, what is wrong with it, and its controls.

import { serviceRoute } from './api.js';
import { el, refill, setText } from './dom.js';
import * as format from './format.js';
import { heldSummary, showHeld } from './held.js';
import { members } from './json.js';
import { currentRate, RateChart } from './rates.js';
import { alert, badge, confirm, toast } from './widgets.js';

/** @typedef {import('./monitor.js').Service} Service */

const REMEDIES = {
  REQUESTED: 'An operator or the configuration paused it. Resume it when you are ready.',
  DISCONNECTED: 'Something that it needs is out of reach. It carries on by itself when that is back; if its retries have run out, resume it.',
  APPLICATION_ERROR: 'Fix the cause, then resume. If one message is at fault, it is still on the broker, and can be moved aside instead.',
};
const COUNTS = { received: 'Received', published: 'Published', failed: 'Failed', skipped: 'Skipped', inFlight: 'In flight' };
// These are 0 in ordinary work, and are shown only when they are not.
const RARE_COUNTS = { returned: 'Returned', redelivered: 'Redelivered', outdated: 'Outdated' };

/** @param {Service} service */
function stateBadge({ state, standby, error, pauseReasons }) {
  if (state === 'PAUSED') return badge('Paused', pauseReasons.includes('APPLICATION_ERROR') ? 'bad' : 'warn');
  return standby ? badge('Standby') : badge('Active', error ? 'warn' : 'good');
}

/** @param {Service} service */
function trouble({ error, pauseReasons, standby }) {
  if (!error && pauseReasons.length === 0) return standby && el('p.muted', {}, 'Another host runs it. This one takes over if that one stops.');
  return el(`div.notice.${pauseReasons.includes('APPLICATION_ERROR') ? 'bad' : 'warn'}`, {},
    error && el('p.error', {}, format.block(error)),
    ...pauseReasons.map((reason) => el('p.remedy', {}, el('b', {}, reason), ' ', REMEDIES[reason])));
}

export class ServiceRow {
  #api;
  /** @type {Service} */
  #service;
  #rates = [];
  #chart;
  #identity = el('div.identity');
  #rate = el('span.rate');
  #counts = el('dl.counts');
  #trouble = el('div.trouble');
  #refusal = alert();
  // One button for both keeps the focus when the state changes.
  #toggle = el('button.toggle', { click: () => this.#command(this.#service.state === 'PAUSED' ? 'resume' : 'pause') });
  #heldSummary = el('p.muted');
  #moveAside = el('button.move-aside', { click: () => this.#deadLetter(this.#service.held.id) }, 'Move aside');
  #held = el('div.holding', {}, el('button.show-held', { click: () => this.#showHeld() }, 'Show the message'), this.#moveAside, this.#heldSummary);
  #letters;

  /** @param {import('./api.js').Api} api @param {string} name */
  constructor(api, name) {
    this.#api = api;
    this.#chart = new RateChart(name, true);
    this.#letters = el('a.button.quiet', { href: `#/dead-letters?${new URLSearchParams({ service: name })}` }, 'Dead letters');
    const restart = el('button.restart', { click: () => this.#command('restart') }, 'Restart');
    this.element = el('article.service', { 'aria-label': name },
      this.#identity, el('div.trend', {}, this.#chart.element, this.#rate), this.#counts,
      el('div.actions', {}, this.#letters, this.#toggle, restart), this.#trouble, this.#held, this.#refusal);
  }

  /** @param {Service} service @param {import('./monitor.js').Rates[]} rates */
  show(service, rates) {
    this.#service = service;
    this.#rates = rates;
    refill(this.#identity,
      el('div', {}, el('h2', {}, service.name), stateBadge(service)),
      el('p.muted', {}, [service.type, service.source].filter(Boolean).join(' · ')));
    this.#chart.show(rates);
    setText(this.#rate, `${currentRate(rates, 'published')} /s`);
    const counts = [...Object.entries(COUNTS), ...Object.entries(RARE_COUNTS).filter(([key]) => service[key])];
    refill(this.#counts, ...counts.map(([key, label]) =>
      el(key === 'failed' && service.failed ? 'div.failed' : 'div', {}, el('dt', {}, label),
        el('dd', { title: format.count(service[key]) }, (service[key] < 1e6 ? format.count : format.compact)(service[key])))));
    refill(this.#trouble, trouble(service));
    setText(this.#toggle, service.state === 'PAUSED' ? 'Resume' : 'Pause');
    this.#toggle.classList.toggle('primary', service.state === 'PAUSED');
    this.#letters.hidden = !service.hasDeadLetters;
    this.#held.hidden = !service.held;
    this.#moveAside.hidden = !service.hasDeadLetters;
    if (service.held) refill(this.#heldSummary, ...heldSummary(service.held));
  }

  /** Only the status of a single service has the message itself. */
  async #showHeld() {
    setText(this.#refusal, '');
    try {
      const held = members(await this.#api.text(serviceRoute(this.#service.name))).get('held');
      if (held) this.element.append(showHeld(held, this.#service.hasDeadLetters && ((id) => this.#deadLetter(id))));
      else toast(`${this.#service.name} no longer holds a message.`);
    } catch (error) {
      setText(this.#refusal, `Could not show the message: ${error.message}`);
    }
  }

  /** The gateway refuses if the service has gone on to another message meanwhile. @param {string} id */
  async #deadLetter(id) {
    const consequence = `Message ${id} moves to the dead letter queue without another attempt, and ${this.#service.name} goes on with later ones.`;
    if (!await confirm('Move the message aside?', consequence, 'Move aside')) return;
    this.#toggle.focus();
    await this.#command('resume', { deadLetter: true, message: id });
  }

  /** @param {'pause' | 'resume' | 'restart'} verb @param {Record<string, boolean | string>} [query] */
  async #command(verb, query) {
    if (this.element.ariaBusy) return;
    this.element.ariaBusy = 'true';
    setText(this.#refusal, '');
    try {
      const service = await this.#api.json(serviceRoute(this.#service.name, verb), { method: 'POST', query });
      this.show(service, this.#rates);
      toast(`${service.name} is ${service.state.toLowerCase()}.`);
    } catch (error) {
      setText(this.#refusal, `Could not ${query?.deadLetter ? 'move the message aside' : `${verb} it`}: ${error.message}`);
    }
    this.element.ariaBusy = null;
  }
}
