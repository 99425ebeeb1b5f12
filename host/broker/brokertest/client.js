// @ts-check
// Sends the messages of a job on standard input, then prints as many as it was asked to receive.
'use strict';
const rhea = require('rhea');
const { toRhea, fromRhea } = require('./message');

/** @type {{url: string, to: string, messages: import('./message').Message[] | null, from: string, count: number}} */
const job = JSON.parse(require('node:fs').readFileSync(0, 'utf8'));
const url = new URL(job.url);
const connection = rhea.connect({
  host: url.hostname,
  port: Number(url.port),
  username: decodeURIComponent(url.username) || 'anonymous',
  password: decodeURIComponent(url.password) || undefined,
  reconnect: false,
});
const unsent = job.messages ?? [];
let unconfirmed = unsent.length;
/** @type {import('./message').Message[]} */
const received = [];

function finishIfDone() {
  if (unconfirmed > 0 || received.length < job.count) return;
  console.log(JSON.stringify(received));
  setImmediate(() => connection.close());
}

if (job.count > 0) connection.open_receiver({ source: job.from, credit_window: 0 }).add_credit(job.count);
if (unsent.length > 0) connection.open_sender(job.to);
rhea.on('sendable', ({ sender }) => {
  while (sender.sendable() && unsent.length > 0) sender.send(toRhea(unsent.shift()));
});
rhea.on('accepted', () => { unconfirmed--; finishIfDone(); });
rhea.on('message', ({ message }) => { received.push(fromRhea(message)); finishIfDone(); });
for (const event of ['rejected', 'released']) {
  rhea.on(event, () => { throw new Error(`a message was ${event}`); });
}
