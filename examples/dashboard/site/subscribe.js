import { applyDelta } from './delta.js';

const RETRY_MS = 5000;
const VALUE = ',"value":';

/**
 * @typedef {object} Listener
 * @property {() => void} reset A new subscription begins, which says nothing of what happened before it.
 * @property {(path: string, json: string, wasDelta: boolean) => void} value
 * @property {(path: string, kind: 'stale' | 'live' | 'removed') => void} notice
 * @property {(state: 'connected' | 'disconnected') => void} state
 */

/** @param {{gateway: string, token: string, selector: string}} config @param {Listener} listener */
export function subscribe(config, listener) {
  const { gateway, token, selector } = config;
  // EventSource cannot set a header, so the token goes in the address.
  const source = new EventSource(`${gateway}/api/v1/subscribe?${new URLSearchParams({ selector, token, deltas: true })}`);
  /** @type {Map<string, Uint8Array>} Each connection sends a topic whole before it sends a delta of it. */
  const bases = new Map();

  function startOver() {
    source.close();
    listener.state('disconnected');
    setTimeout(subscribe, RETRY_MS, config, listener);
  }

  source.addEventListener('open', () => listener.reset(), { once: true });
  source.addEventListener('open', () => listener.state('connected'));
  // The browser resumes by itself after a lost connection, but not after a refusal.
  source.addEventListener('error', () => (source.readyState === EventSource.CLOSED ? startOver() : listener.state('disconnected')));
  source.addEventListener('message', ({ data }) => {
    const { path, delta } = JSON.parse(data);
    try {
      bases.set(path, delta
        ? applyDelta(bases.get(path), Uint8Array.from(atob(delta), (c) => c.charCodeAt(0)))
        : new TextEncoder().encode(data.slice(data.indexOf(VALUE) + VALUE.length, data.lastIndexOf(',"sequence":'))));
    } catch {
      startOver();
      return;
    }
    listener.value(path, new TextDecoder().decode(bases.get(path)), Boolean(delta));
  });
  for (const kind of ['stale', 'live', 'removed']) {
    source.addEventListener(kind, ({ data }) => {
      const { path } = JSON.parse(data);
      if (kind === 'removed') bases.delete(path);
      listener.notice(path, kind);
    });
  }
}
