// Takes JSON apart as text, because JSON.parse rounds integers past 2^53 and reorders keys.

const MAX_INDENT = 20;

/** @param {string} text @param {number} open The place of the opening quote. */
function closingQuote(text, open) {
  let at = open + 1;
  while (at < text.length && text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
  return at;
}

/** Gives the texts of an array's items, or of an object's keys and values in turn. @param {string} text */
export function items(text) {
  const found = [];
  for (let at = 0, depth = 0, start = 0; at < text.length; at++) {
    const c = text[at];
    if (c === '"') {
      at = closingQuote(text, at);
    } else if (c === '{' || c === '[') {
      if (depth++ === 0) start = at + 1;
    } else if (c === '}' || c === ']' ? --depth === 0 : depth === 1 && (c === ',' || c === ':')) {
      found.push(text.slice(start, at).trim());
      start = at + 1;
    }
  }
  return found.filter(Boolean);
}

/** Gives the text of each member of an object. @param {string} text @returns {Map<string, string>} */
export function members(text) {
  const parts = items(text);
  const found = new Map();
  for (let i = 0; i < parts.length; i += 2) found.set(JSON.parse(parts[i]), parts[i + 1]);
  return found;
}

/** Gives each member a line. The text may be cut short. @param {string} text */
export function indent(text) {
  let out = '';
  let depth = 0;
  const newline = () => `\n${'  '.repeat(Math.min(Math.max(depth, 0), MAX_INDENT))}`;
  for (const [token] of text.matchAll(/"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|\S/g)) {
    if (token === '{' || token === '[') depth++;
    if (token === '}' || token === ']') {
      depth--;
      out += newline();
    }
    out += token === ':' ? ': ' : token;
    if (token === '{' || token === '[' || token === ',') out += newline();
  }
  return out;
}
