// Reads topic events, keeping each value as the text that the gateway sent.

import { items, members } from './json.js';

/**
 * @typedef {object} TopicEvent
 * @property {string} path
 * @property {'stale' | 'live' | 'removed' | 'heartbeat' | 'closed'} [event] Only a notice has it, and only a value the rest.
 * @property {string} [error]
 * @property {string} type
 * @property {string} value JSON text.
 * @property {string} sequence
 * @property {number} time
 */

/** @param {string} text @returns {TopicEvent} */
export function parseEvent(text) {
  const parts = members(text);
  if (parts.has('event')) return JSON.parse(text);
  const string = (name) => JSON.parse(parts.get(name));
  return { path: string('path'), type: string('type'), value: parts.get('value'), sequence: parts.get('sequence'), time: Date.parse(string('timestamp')) };
}

/** @param {string} page An answer of /topics. */
export const parseTopics = (page) => items(members(page).get('topics')).map(parseEvent);
