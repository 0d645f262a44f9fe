import { ANY_CHARACTER } from "./rules.ts";

const MAX_PROPERTIES = 16;
const properties = new Map<string, string>();
let everyCharacter: string[] | undefined;

/**
 * A pattern as the parser needs it. Python lets any punctuation be escaped, which Unicode mode does
 * not, and the parser's tables of `\p{...}` are older than this runtime's.
 */
export function plainSource(pattern: string): string {
  let [inClass, count] = [false, 0];
  return pattern.replace(/\\[pP]\{[\w=]+\}|\\.|[[\]]/gs, (piece) => {
    if (piece.length === 1) inClass = piece === "[";
    if (/^\\[ -/:-@[-`{-~]$/.test(piece)) return `\\x${piece.charCodeAt(1).toString(16)}`;
    if (piece.length <= 2) return piece;
    if (++count > MAX_PROPERTIES) throw new Error(`it has over ${MAX_PROPERTIES} of \\p{...}`);
    return inClass ? rangesOf(piece) : `[${rangesOf(piece)}]`;
  });
}

function rangesOf(property: string): string {
  if (!properties.has(property)) {
    const runs = new RegExp(`${property}+`, "gu");
    everyCharacter ??= ANY_CHARACTER.ranges.map(({ min, max }) =>
      Array.from({ length: max - min + 1 }, (_, index) => String.fromCodePoint(min + index)).join(
        "",
      )
    );
    const code = (character: string) => `\\u{${character.codePointAt(0)!.toString(16)}}`;
    const ranges = everyCharacter.flatMap((text) => text.match(runs) ?? [])
      .map((run) => `${code(run)}-${code([...run.slice(-2)].at(-1)!)}`);
    properties.set(property, ranges.join(""));
  }
  return properties.get(property)!;
}
