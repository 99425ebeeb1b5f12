// Fossil's delta format: the result's size and a newline, then commands that each start with a number.
//
//   COUNT@OFFSET,   copy bytes of the base
//   COUNT:BYTES     insert bytes
//   CHECKSUM;       the end

const DIGITS = '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~';

/** The sum of the big-endian 32-bit words. @param {Uint8Array} bytes */
const checksum = (bytes) => bytes.reduce((sum, byte, i) => (sum + (byte << (24 - 8 * (i % 4)))) >>> 0, 0);

/**
 * Throws unless the delta was made from this base.
 * @param {Uint8Array} base @param {Uint8Array} delta @returns {Uint8Array}
 */
export function applyDelta(base, delta) {
  let at = 0;
  /** Reads a number, and the character that ends it. */
  function read() {
    for (let number = 0; at < delta.length;) {
      const character = String.fromCharCode(delta[at++]);
      if (!DIGITS.includes(character)) return [number, character];
      number = number * 64 + DIGITS.indexOf(character);
    }
    throw new Error('the delta is cut short');
  }

  const result = new Uint8Array(read()[0]);
  for (let filled = 0; ;) {
    const [number, command] = read();
    if (command === '@') {
      const [offset] = read();
      result.set(base.subarray(offset, offset + number), filled);
    } else if (command === ':') {
      result.set(delta.subarray(at, (at += number)), filled);
    } else if (command === ';' && filled === result.length && number === checksum(result)) {
      return result;
    } else {
      throw new Error('the delta does not fit its base');
    }
    filled += number;
  }
}
