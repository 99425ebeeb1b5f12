// @ts-check
// A small broker for tests. The first line of standard input is its options and the others are commands; it prints
// what it sees as JSON lines, and ends with its input. peer.go documents all three.
'use strict';
const { randomUUID } = require('node:crypto');
const rhea = require('rhea');
const { toRhea, fromRhea } = require('./message');

/** @typedef {import('./message').Message} Message */
/** @typedef {{message: Message, deliveries: number}} Entry */
/** @typedef {{entry: Entry, delivery: import('rhea').Delivery, token: string, timer?: NodeJS.Timeout}} Held */
/** @typedef {{link: import('rhea').Sender, queue: string, held: Set<Held>, sent: number, limit: number, drain: boolean}} Consumer */

let options = {};
/** @type {Map<string, Entry[]>} */
const queues = new Map();
/** @type {Map<string, string>} the topic of each subscription's queue */
const subscriptions = new Map();
/** @type {Set<Consumer>} */
const consumers = new Set();

const log = (/** @type {string} */ kind, fields = {}) => console.log(JSON.stringify({ kind, ...fields }));
const plain = (address = '') => address.replace(/^(queue:\/\/|topic:\/\/|\/amq\/queue\/)/, '');
const capabilities = (terminus) => [terminus.capabilities ?? []].flat();
const isManagement = (address = '') => address.endsWith('/$management');
const where = (/** @type {(c: Consumer) => boolean} */ test) => [...consumers].filter(test);

/** ActiveMQ Classic goes by the prefix alone, and the others by the capability. */
const isTopic = (terminus) =>
  options.product === 'ActiveMQ' ? terminus.address.startsWith('topic://') : capabilities(terminus).includes('topic');

/** @param {string} name */
function queue(name) {
  if (!queues.has(name)) queues.set(name, []);
  return /** @type {Entry[]} */ (queues.get(name));
}

/** @type {(name: string, topic: boolean, message: Message) => void} */
function publish(name, topic, message) {
  const copies = [...queues.keys()].filter((q) => q.startsWith(`${name}/subscriptions/`) && !q.endsWith('/$deadletterqueue'));
  if (topic) copies.push(...[...subscriptions].filter(([, of]) => of === name).map(([q]) => q));
  for (const q of topic || copies.length > 0 ? copies : [name]) queue(q).push({ message, deliveries: 0 });
  dispatch();
}

function dispatch() {
  const ready = (/** @type {Consumer} */ c) => c.sent < c.limit && c.link.sendable() && queue(c.queue).length > 0;
  for (let round = where(ready); round.length > 0; round = where(ready)) {
    for (const c of round) if (ready(c)) deliver(c, /** @type {Entry} */ (queue(c.queue).shift()));
  }
  for (const c of where((c) => c.drain)) {
    c.link.set_drained(c.sent < c.limit);
    c.link.connection._register();
    [c.sent, c.drain] = [Math.max(c.sent, c.limit), false];
  }
}

/** @type {(c: Consumer, entry: Entry) => void} */
function deliver(c, entry) {
  const message = { ...toRhea(entry.message), delivery_count: entry.deliveries++ };
  const token = randomUUID();
  if (options.lockMs) {
    message.message_annotations = { ...message.message_annotations, 'x-opt-locked-until': new Date(Date.now() + options.lockMs) };
  }
  // Service Bus writes the lock's token as the tag, in .NET's byte order.
  const tag = rhea.string_to_uuid(token);
  for (const [from, to] of [[0, 4], [4, 6], [6, 8]]) tag.subarray(from, to).reverse();
  const held = { entry, token, delivery: c.link.send(message, tag) };
  c.sent++;
  log('delivered', { address: c.queue, message: entry.message });
  c.held.add(held);
  lock(c, held);
}

/** @type {(c: Consumer, held: Held) => void} */
function lock(c, held) {
  clearTimeout(held.timer);
  if (!options.lockMs) return;
  held.timer = setTimeout(() => {
    log('expired', { address: c.queue, message: held.entry.message });
    requeue(c, [held]);
  }, options.lockMs);
}

/** @type {(c: Consumer, held: Held) => Entry} */
function unlock(c, held) {
  clearTimeout(held.timer);
  c.held.delete(held);
  return held.entry;
}

/** @type {(c: Consumer, held: Held[]) => void} */
function requeue(c, held) {
  queue(c.queue).unshift(...held.map((h) => unlock(c, h)));
  dispatch();
}

/** @type {(gone: Consumer[], closing?: boolean) => void} */
function remove(gone, closing = false) {
  for (const c of gone) consumers.delete(c);
  for (const c of gone) {
    requeue(c, [...c.held]);
    if (subscriptions.has(c.queue) && (closing || !c.link.source.durable)) {
      subscriptions.delete(c.queue);
      queues.delete(c.queue);
    }
  }
}

/** Logs an attach, and reports whether it is let in. */
function admit(link, terminus) {
  const filters = Object.entries(terminus.filter ?? {}).map(([key, filter]) => [key, filter.value]);
  log(link.is_sender() ? 'consumer' : 'producer', {
    address: terminus.address, link: link.name, container: link.connection.container_id, capabilities: capabilities(terminus),
    durable: terminus.durable, expiry: terminus.expiry_policy, distribution: terminus.distribution_mode, filters: Object.fromEntries(filters),
  });
  const condition = options.refuse?.[plain(terminus.address)];
  if (condition) link.close({ condition, description: 'refused by the script' });
  return !condition;
}

function renew(request, connection) {
  const tokens = request.body['lock-tokens'].map(rhea.uuid_to_string);
  const locks = [...consumers].flatMap((c) => [...c.held].filter((h) => tokens.includes(h.token)).map((h) => ({ c, h })));
  const ok = request.application_properties.operation === 'com.microsoft:renew-lock' && locks.length === tokens.length;
  for (const { c, h } of ok ? locks : []) {
    lock(c, h);
    log('renewed', { address: c.queue, message: h.entry.message });
  }
  connection.find_sender((s) => s.target?.address === request.reply_to).send({
    correlation_id: request.message_id, application_properties: { statusCode: rhea.types.wrap_int(ok ? 200 : 410) }, body: {},
  });
}

function serve() {
  const container = rhea.create_container({ autoaccept: false, treat_modified_as_released: false });
  if (options.username) {
    container.sasl_server_mechanisms.enable_plain((user, password) => user === options.username && password === options.password);
  } else {
    container.sasl_server_mechanisms.enable_anonymous();
  }
  container.on('connection_open', ({ connection }) => {
    log('open', { container: connection.container_id, hostname: connection.hostname });
    if (options.hostname && connection.hostname !== options.hostname) connection.socket.destroy();
  });
  container.on('sender_open', ({ sender: link }) => {
    const { source } = link;
    if (!admit(link, source)) return;
    link.set_source({ address: source.address, filter: options.echoFilters ? source.filter : undefined });
    if (isManagement(source.address)) return;
    const name = isTopic(source) ? `${link.connection.container_id}/${link.name}` : plain(source.address);
    if (isTopic(source)) subscriptions.set(name, plain(source.address));
    const c = { link, queue: name, held: new Set(), sent: 0, limit: 0, drain: false };
    consumers.add(c);
    // rhea's events tell neither the credit nor the echo that a flow asked for.
    const onFlow = link.on_flow.bind(link);
    link.on_flow = (frame) => {
      const flow = frame.performative;
      onFlow(frame);
      [c.limit, c.drain] = [flow.delivery_count + flow.link_credit, flow.drain];
      link.issue_flow ||= flow.echo && !options.noEcho;
      log('flow', { address: name, credit: flow.link_credit, drain: flow.drain });
      dispatch();
    };
  });
  container.on('receiver_open', ({ receiver: link }) => admit(link, link.target) && link.set_target({ address: link.target.address }));
  container.on('message', ({ receiver: link, message, delivery, connection }) => {
    const address = plain(link.target.address);
    const outcome = options.outcomes?.[address]?.shift() ?? 'accept';
    if (outcome === 'accept' || outcome === 'release' || outcome === 'reject') delivery[outcome]();
    else if (outcome.startsWith('reject ')) delivery.reject({ condition: outcome.slice('reject '.length), description: 'rejected by the script' });
    else link.close({ condition: outcome, description: 'detached by the script' });
    if (outcome !== 'accept' || !link.is_open()) return;
    if (isManagement(address)) return renew(message, connection);
    log('message', { address, message: fromRhea(message) });
    publish(address, isTopic(link.target), fromRhea(message));
  });
  for (const outcome of ['accepted', 'released', 'modified', 'rejected']) {
    container.on(outcome, ({ sender, delivery }) => {
      const [c] = where((c) => c.link === sender);
      const held = c && [...c.held].find((h) => h.delivery === delivery);
      const { condition, info } = delivery.remote_state.error ?? {};
      if (c) log(outcome, { address: c.queue, message: held?.entry.message, condition, info });
      if (!held) return;
      if (outcome === 'released' || outcome === 'modified') return requeue(c, [held]);
      const { message } = unlock(c, held);
      if (outcome === 'rejected') publish(`${c.queue}/$deadletterqueue`, false, { ...message, properties: { ...message.properties, ...info } });
    });
  }
  for (const role of ['sender', 'receiver']) {
    container.on(`${role}_close`, ({ [role]: link }) => {
      log('detach', { link: link.name, closed: link.remote.detach.closed });
      remove(where((c) => c.link === link), link.remote.detach.closed);
      if (options.nonClosingDetach) link.close = link.detach;
    });
  }
  // Dispositions that came just before an end are dispatched a tick after it.
  const later = (test) => setImmediate(() => remove(where(test)));
  container.on('session_close', ({ session }) => { later((c) => c.link.session === session); setImmediate(log, 'end'); });
  for (const event of ['connection_close', 'disconnected']) {
    container.on(event, ({ connection }) => later((c) => c.link.connection === connection));
  }
  const properties = options.product ? { product: options.product, version: options.version ?? '' } : undefined;
  const server = container.listen({ host: '127.0.0.1', port: 0, require_sasl: true, properties, channel_max: options.channelMax, tcp_no_delay: true });
  server.on('listening', () => log('reply', { count: server.address().port }));
}

/** Each command gives the count of its reply. */
const commands = {
  publish({ address, topic, messages }) {
    queue(address);
    for (const message of messages ?? []) publish(address, topic, message);
    return 0;
  },
  count: ({ address }) => queue(address).length + where((c) => c.queue === address).reduce((n, c) => n + c.held.size, 0),
  detach({ address, condition, closed }) {
    const gone = where((c) => c.queue === address);
    for (const { link } of gone) {
      link.close({ condition, description: 'detached by the script' });
      link.local.detach.closed = closed;
    }
    remove(gone);
    return gone.length;
  },
  reclaim({ address }) {
    const held = where((c) => c.queue === address).flatMap((c) => [...c.held]);
    for (const { delivery } of held) delivery.update(false, rhea.message.released().described());
    return held.length;
  },
};

require('node:readline').createInterface({ input: process.stdin })
  .once('line', function start(line) {
    options = JSON.parse(line);
    serve();
    this.on('line', (line) => {
      const command = JSON.parse(line);
      setImmediate(() => log('reply', { count: commands[command.do](command) }));
    });
  })
  .on('close', () => process.exit(0));
