// The command list that the host program writes. docs/formats.md is the specification.
export const [DISPATCH, COPY, CLEAR, SUBMIT, INPUT, OUTPUT, READ, CHECK, COMPILE] = [1, 2, 3, 4, 5, 6, 7, 8, 9];
export const PAGES = 10;
export const [COMPLETE, PAUSED, FAULT] = [0, 1, 2];

/** Each command's opcode and operands. @param {Uint32Array} words @returns {Generator<[number, number[]]>} */
export function* splitCommands(words) {
  for (let at = 0; at < words.length;) {
    const word = words[at++];
    yield [word & 255, [...words.subarray(at, (at += word >>> 8))]];
  }
}

/** The shaders that a list's DISPATCH or COMPILE commands name. @param {number} wanted @param {Uint32Array} words */
export function shadersOf(wanted, words) {
  return [...splitCommands(words)].flatMap(([opcode, [shader]]) => (opcode === wanted ? [shader] : []));
}
