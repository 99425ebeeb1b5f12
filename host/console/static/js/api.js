// Calls the gateway's API as the admin.

/**
 * @typedef {object} Call
 * @property {string} [method]
 * @property {Record<string, string | number | boolean>} [query]
 * @property {object} [body]
 * @property {AbortSignal} [signal]
 */

export class Api {
  #token;
  #refused;

  /** @param {string} token @param {(why: string) => void} refused Called when the token is not the admin's. */
  constructor(token, refused) {
    this.#token = token;
    this.#refused = refused;
  }

  /** Throws the gateway's own words unless it succeeds. @param {string} route @param {Call} [call] */
  async request(route, { method = 'GET', query = {}, body, signal } = {}) {
    const headers = { Authorization: `Bearer ${this.#token}` };
    // The address is relative, so that a proxy may serve the console under a prefix.
    const response = await fetch(`api/v1/${route}?${new URLSearchParams(query)}`, { method, headers, signal, body: JSON.stringify(body) })
      .catch(() => Promise.reject(new Error('The gateway does not answer.')));
    if (response.ok) return response;
    const { error = `The gateway answered with status ${response.status}.` } = await response.json().catch(() => ({}));
    if (response.status === 401 || response.status === 403) this.#refused(error);
    throw new Error(error);
  }

  /** @param {string} route @param {Call} [call] */
  async json(route, call) {
    return (await this.request(route, call)).json();
  }

  /** @param {string} route @param {Call} [call] */
  async text(route, call) {
    return (await this.request(route, call)).text();
  }
}

/** @param {string} service @param {...string} rest */
export const serviceRoute = (service, ...rest) => ['services', service, ...rest].map(encodeURIComponent).join('/');

/** Gives the lines of an answer as they arrive. @param {Response} response @returns {AsyncGenerator<string>} */
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let begun = '', read = await reader.read(); !read.done; read = await reader.read()) {
      const found = read.value.split('\n');
      found[0] = begun + found[0];
      begun = found.pop();
      yield* found;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
