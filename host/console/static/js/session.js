// Signs in and out. The token lives in the tab's session storage, and never stays in the address.

import { Api } from './api.js';
import { byId } from './dom.js';

const KEY = 'sluice.token';

/** Moves the token of a link like /#token=TOKEN into storage. @returns {boolean} whether there was one */
function takeFromAddress() {
  const [, token] = location.hash.match(/^#token=(.*)/) ?? [];
  if (token === undefined) return false;
  history.replaceState(null, '', location.pathname + location.search);
  // A plus sign is part of the token, not a space.
  sessionStorage.setItem(KEY, new URLSearchParams(`token=${token.replace(/[+&]/g, encodeURIComponent)}`).get('token'));
  return true;
}

/** @param {(api: Api, signal: AbortSignal) => void} run Starts the console. The signal aborts at sign-out. */
export function keepSession(run) {
  let session = new AbortController();

  function begin(problem = '') {
    session.abort();
    const { signal } = (session = new AbortController());
    const token = sessionStorage.getItem(KEY);
    byId('shell').hidden = !token;
    byId('sign-in').hidden = Boolean(token);
    byId('sign-in-error').textContent = problem;
    byId('token').value = '';
    if (!token) byId('token').focus();
    else if (/[^ -~]/.test(token)) end('Not signed in: the token has characters that a header cannot carry.');
    else run(new Api(token, (why) => signal.aborted || end(`Not signed in: ${why}`)), signal);
  }

  function end(problem) {
    sessionStorage.removeItem(KEY);
    begin(problem);
  }

  byId('sign-in').addEventListener('submit', (event) => {
    event.preventDefault();
    sessionStorage.setItem(KEY, byId('token').value.trim());
    begin();
  });
  byId('sign-out').addEventListener('click', () => end(''));
  addEventListener('hashchange', () => takeFromAddress() && begin());
  takeFromAddress();
  begin();
}
