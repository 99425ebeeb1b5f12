// Writes topic selectors.

/** Well under the gateway's limit, and once escaped still within what proxies take of an address. */
const UNION_CHARS = 6000;

/** @param {string} text */
const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');

/** Picks the paths that hold some text, in any case. @param {string} text */
export const containing = (text) => `*(?i).*${literal(text)}.*`;

/** Picks these paths. A very long one is picked by its start, so a few others may come with it. @param {string[]} paths */
export function union(paths) {
  const size = (text) => encodeURIComponent(text).length;
  const fits = size(paths.join('')) <= UNION_CHARS;
  const share = UNION_CHARS / paths.length;
  const member = (path) => {
    if (fits || size(path) <= share) return `>${path}`;
    let start = '';
    for (const character of path) {
      if (size(start) >= share) break;
      start += literal(character);
    }
    return `*${start}.*`;
  };
  return `#${[...new Set(paths.map(member))].join('////')}`;
}
