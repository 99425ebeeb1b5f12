// The Dead letters view. Looking at a queue holds and releases its messages, so it is read only when the operator
// asks, and by one request at a time.

import { lines, serviceRoute } from './api.js';
import { el, fill, setText } from './dom.js';
import { count, line, plural, time } from './format.js';
import { showLetter } from './letter.js';
import { alert, confirm, empty, heading, search, table, toast } from './widgets.js';

/** @typedef {{id: string, reason: string, origin: string, attempts: number, time?: string, tracked?: Record<string, string>, size: number}} Letter */

const LIMIT = 200;
const VERBS = {
  resend: { label: 'Resend', done: 'Resent', consequence: 'They go back to be processed again. One that still fails comes back here, or pauses the service.' },
  delete: { label: 'Delete', done: 'Deleted', consequence: 'They are removed from the broker for good. This cannot be undone.' },
};

/** @param {import('./main.js').Context} context */
export function lettersView({ api, monitor, parameters, signal }) {
  const view = el('div.stack', {}, heading('Dead letters'));
  const known = new AbortController();
  signal.addEventListener('abort', () => known.abort());
  monitor.watch(known.signal, () => {
    const services = monitor.services.filter((s) => s.hasDeadLetters);
    if (services.length === 0) {
      fill(view, heading('Dead letters'), el('div.card', {}, empty('No service has a dead letter queue', 'Services that consume from a broker have one.')));
      return;
    }
    known.abort();
    const chosen = services.find((s) => s.name === parameters.get('service')) ?? services.find((s) => s.failed) ?? services[0];
    fill(view, ...new Queue(api, services.map((s) => s.name), chosen.name).elements);
  });
  return view;
}

class Queue {
  #api;
  #service;
  /** @type {Map<HTMLInputElement, Letter>} */
  #boxes = new Map();
  /** The filter of the list on show, which may not be what is typed now. @type {Record<string, string>} */
  #fields = {};
  #work = Promise.resolve();
  #picker;
  #filter = search('Tracked field: label=value', {});
  #problem = alert();
  #status = el('p.muted', { role: 'status' });
  #list = el('div');
  #resend = el('button.resend', { click: () => this.#clear('resend', this.#ticked()) });
  #delete = el('button.delete.danger', { click: () => this.#clear('delete', this.#ticked()) });
  #card = el('section.card.letters', { tabindex: -1 },
    el('div.toolbar', {}, this.#status, el('div.actions', {}, this.#resend, this.#delete)), this.#list);

  /** @param {import('./api.js').Api} api @param {string[]} services @param {string} chosen */
  constructor(api, services, chosen) {
    this.#api = api;
    const load = (event) => {
      event?.preventDefault();
      this.#inTurn(() => this.#load());
    };
    this.#picker = el('select', { 'aria-label': 'Service', change: load }, ...services.map((name) => el('option', { value: name }, name)));
    this.#picker.value = chosen;
    const form = el('form.actions', { submit: load }, this.#picker, this.#filter, el('button.refresh', {}, 'Refresh'));
    this.elements = [heading('Dead letters', form), this.#problem, this.#card];
    load();
  }

  /** @param {() => Promise<void>} step */
  #inTurn(step) {
    this.#work = this.#work.then(async () => {
      setText(this.#problem, '');
      this.#card.ariaBusy = 'true';
      await step().catch((error) => setText(this.#problem, error.message));
      this.#card.ariaBusy = null;
    });
  }

  async #load() {
    if (!this.#card.isConnected) return;
    const field = this.#filter.value.trim();
    const [label, ...value] = field.split('=');
    this.#service = this.#picker.value;
    this.#fields = field ? { [label]: value.join('=') } : {};
    history.replaceState(null, '', `#/dead-letters?${new URLSearchParams({ service: this.#service })}`);
    this.#show([], empty('Reading the queue…', ''));
    const { deadLetters = [], error } = await this.#api
      .json(serviceRoute(this.#service, 'dead-letters'), { query: { limit: LIMIT + 1, ...(field && { field }) } })
      .catch((failure) => ({ error: failure.message }));
    this.#show(deadLetters, error
      ? empty('The queue could not be read', 'Refresh to try again.')
      : empty(field ? 'No dead letter matches' : 'No dead letters', `Messages that ${this.#service} gives up on appear here when you refresh.`));
    if (error) throw new Error(error);
  }

  /** @param {Letter[]} letters @param {HTMLElement} otherwise */
  #show(letters, otherwise) {
    const box = (label, change) => el('input', { type: 'checkbox', 'aria-label': label, change });
    this.#boxes = new Map(letters.slice(0, LIMIT).map((letter) => [box(`Select ${letter.id}`, () => this.#label()), letter]));
    const all = box('Select all shown', () => {
      for (const other of this.#boxes.keys()) other.checked = all.checked;
      this.#label();
    });
    const rows = [...this.#boxes].map(([tick, letter]) => [
      tick,
      time(letter.time),
      el('div', {}, el('button.link', { click: () => this.#open(letter) }, line(letter.reason) || 'No reason given'),
        el('p.muted', {}, line(Object.entries(letter.tracked ?? {}).map((pair) => pair.join('=')).join(' · ')))),
      count(letter.attempts),
      `${count(letter.size)} B`,
    ]);
    fill(this.#list, letters.length ? table([all, 'Time', 'Reason', 'Attempts', 'Size'], rows) : otherwise);
    setText(this.#status, `${letters.length > LIMIT ? 'The first ' : ''}${plural(rows.length, 'dead letter')}, as of ${time(Date.now())}`);
    this.#status.parentElement.hidden = letters.length === 0;
    this.#label();
  }

  #ticked() {
    return [...this.#boxes].filter(([box]) => box.checked).map(([, letter]) => letter.id);
  }

  #label() {
    const which = this.#ticked().length ? `${count(this.#ticked().length)} selected` : 'all';
    setText(this.#resend, `Resend ${which}`);
    setText(this.#delete, `Delete ${which}`);
  }

  /** @param {Letter} letter */
  #open({ id }) {
    if (this.#card.ariaBusy) return;
    this.#inTurn(async () => {
      const text = await this.#api.text(serviceRoute(this.#service, 'dead-letters', id));
      if (this.#card.isConnected) this.#card.append(showLetter(text, (verb) => this.#clear(verb, [id])));
    });
  }

  /** @param {keyof VERBS} verb @param {string[]} ids With none, all that the filter matches, shown or not. */
  async #clear(verb, ids) {
    if (this.#card.ariaBusy) return;
    const { label, done, consequence } = VERBS[verb];
    const filtered = Object.keys(this.#fields).length > 0;
    const which = ids.length ? plural(ids.length, 'dead letter') : `all ${filtered ? 'matching ' : ''}dead letters`;
    const unseen = ids.length ? '' : ' That includes any that are not shown.';
    const route = serviceRoute(this.#service, 'dead-letters', verb);
    const body = ids.length ? { ids } : filtered ? { fields: this.#fields } : { all: true };
    if (!await confirm(`${label} ${which} of ${this.#service}?`, consequence + unseen, label)) return;
    this.#card.focus();
    this.#inTurn(async () => {
      let progress = { done: 0 };
      for await (const text of lines(await this.#api.request(route, { method: 'POST', body }))) {
        progress = JSON.parse(text);
        setText(this.#status, `${done} ${count(progress.done)} of ${count(progress.total)}…`);
      }
      toast(`${done} ${plural(progress.done, 'dead letter')}.`);
      await this.#load();
      if (!progress.finished) throw new Error(`Stopped after ${count(progress.done)}: ${progress.error ?? 'the connection was lost'}`);
    });
  }
}
