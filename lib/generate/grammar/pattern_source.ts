import { ANY_CHARACTER } from "./characters.ts";

const MAX_PROPERTIES = 16;
const properties = new Map<string, string>();
let everyCharacter: string[] | undefined;

const PYTHON: Record<string, string> = { "\\A": "^", "\\Z": "$", "\\z": "$", "(?P<": "(?<" };
const PIECE =
  /\\[pP]\{[\w=]+\}|\\u\{\w+\}|\\[dswDSW]-(?!\])|-\\[dswDSW]|\\.|\(\?P<|\{\d+(,\d*)?\}|[[\]{}]/gs;

/**
 * A pattern as the parser needs it, in Unicode mode. Python and plain JavaScript let any
 * punctuation be escaped, and take a stray bracket or a dash beside `\w` for itself. The parser's
 * tables of `\p{...}` are older than this runtime's.
 */
export function plainSource(pattern: string): string {
  let [inClass, count] = [false, 0];
  const literal = (character: string) => `\\x${character.charCodeAt(0).toString(16)}`;
  return pattern.replace(PIECE, (piece) => {
    if (piece === "[" || (piece === "]" && inClass)) return (inClass = piece === "[", piece);
    if (piece.length === 1) return literal(piece);
    if (/^\\[ -/:-@[-`{-~]$/.test(piece)) return literal(piece[1]);
    if (!/^\\[pP]\{/.test(piece)) {
      return inClass ? piece.replace("-", literal) : PYTHON[piece] ?? piece;
    }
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
