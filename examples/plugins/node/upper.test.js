'use strict';

const assert = require('node:assert');
const test = require('node:test');
const { configure } = require('./upper.js');

test('writes upper case and adds the suffix', () => {
  const [message] = configure({ suffix: '!' })({ body: Buffer.from('żółw'), type: 5 });
  assert.strictEqual(message.body.toString(), 'ŻÓŁW!');
});

test('fails a body that is not text', () => {
  assert.throws(() => configure({})({ body: Buffer.from([0xff]), type: 5 }));
});
