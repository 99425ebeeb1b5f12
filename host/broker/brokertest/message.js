// @ts-check
// Converts between rhea's messages and the JSON of the Go type Message.
'use strict';
const rhea = require('rhea');

/** @typedef {{type: 'string' | 'ulong' | 'uuid' | 'binary', value: string}} ID */
/**
 * @typedef {object} Message
 * @property {unknown} [value] an amqp-value body
 * @property {string} [data] a data section, in base64
 * @property {ID} [messageId]
 * @property {ID} [correlationId]
 * @property {string} [replyTo]
 * @property {string} [subject]
 * @property {string} [contentType]
 * @property {string} [groupId]
 * @property {boolean} [durable]
 * @property {number} [priority]
 * @property {Record<string, unknown>} [properties]
 * @property {Record<string, unknown>} [annotations]
 */

const DATA_SECTION = 0x75;
const PROPERTIES_SECTION = 0x73;

/** @param {ID | undefined} id */
function wrapID(id) {
  switch (id?.type) {
    case 'ulong': return rhea.types.wrap_ulong(Number(id.value));
    case 'uuid': return rhea.types.wrap_uuid(rhea.string_to_uuid(id.value));
    case 'binary': return rhea.types.wrap_binary(Buffer.from(id.value, 'hex'));
    default: return id?.value;
  }
}

/**
 * @param {{type: {name: string}, value: any} | undefined} field
 * @returns {ID | undefined}
 */
function unwrapID(field) {
  if (field?.value === undefined || field.value === null) return undefined;
  if (field.type.name === 'Uuid') return { type: 'uuid', value: rhea.uuid_to_string(field.value) };
  if (field.type.name.startsWith('Vbin')) return { type: 'binary', value: field.value.toString('hex') };
  return { type: typeof field.value === 'string' ? 'string' : 'ulong', value: String(field.value) };
}

// rhea decodes a uuid and a binary id alike, so their types are read from the encoded message.
const decode = rhea.message.decode;
rhea.message.decode = (/** @type {Buffer} */ buffer) => {
  const message = decode(buffer);
  for (const reader = new rhea.types.Reader(buffer); reader.remaining();) {
    const section = reader.read();
    if (section.descriptor?.value === PROPERTIES_SECTION) {
      Object.defineProperty(message, 'ids', { value: [unwrapID(section.value[0]), unwrapID(section.value[5])] });
    }
  }
  return message;
};

/** @param {Message} m */
exports.toRhea = (m) => ({
  body: m.data === undefined ? m.value : rhea.message.data_section(Buffer.from(m.data, 'base64')),
  message_id: wrapID(m.messageId),
  correlation_id: wrapID(m.correlationId),
  reply_to: m.replyTo,
  subject: m.subject,
  content_type: m.contentType,
  group_id: m.groupId,
  durable: m.durable,
  priority: m.priority,
  application_properties: m.properties,
  message_annotations: m.annotations,
});

/**
 * @param {import('rhea').Message} m
 * @returns {Message}
 */
exports.fromRhea = (m) => ({
  ...(m.body?.typecode === DATA_SECTION ? { data: Buffer.concat([m.body.content].flat()).toString('base64') } : { value: m.body }),
  messageId: m.ids?.[0],
  correlationId: m.ids?.[1],
  replyTo: m.reply_to,
  subject: m.subject,
  contentType: m.content_type,
  groupId: m.group_id,
  durable: m.durable,
  priority: m.priority,
  properties: m.application_properties,
  annotations: m.message_annotations,
});
