// The converter itself. Messages are the protocol's, as protobufjs decodes them.
'use strict';

/**
 * @typedef {{body: Buffer, type: number, contentType?: string, topic?: string}} Message
 * @typedef {(message: Message) => Message[]} Converter Gives no message to skip, and throws to fail.
 */

const TYPE_STRING = 1;
const KIND_CONVERTER = 1;

const component = {
  kind: KIND_CONVERTER,
  name: 'upper',
  summary: 'Writes a text in upper case.',
  schema: JSON.stringify({
    type: 'object',
    properties: { suffix: { type: 'string', default: '', description: 'What to add after the text.' } },
    additionalProperties: false,
  }),
  produces: TYPE_STRING,
  // It reads no metadata, so the host need not send any.
  fetchesMetadata: true,
};

const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/**
 * @param {{suffix?: string}} parameters
 * @returns {Converter}
 */
function configure({ suffix = '' }) {
  return ({ body, contentType, topic }) => {
    // An empty body is absent on the wire.
    const text = body.length > 0 ? utf8.decode(body) : '';
    return [{ body: Buffer.from(text.toUpperCase() + suffix), type: TYPE_STRING, contentType, topic }];
  };
}

module.exports = { component, configure };
