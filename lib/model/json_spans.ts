import { parseExactJson } from "../base/exact_json.ts";

/** Its numbers stay as they are written. Nothing, if the text is not JSON. */
export function jsonOrNothing(text: string): unknown {
  try {
    return parseExactJson(text, { keepSpelling: true });
  } catch {
    return undefined;
  }
}

/** Each outermost `{…}` or `[…]` of a text, unparsed. One that is never closed takes the rest. */
export function* jsonSpans(text: string, from = 0): Generator<string> {
  const [opening, token] = [/[[{]/g, /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]/g];
  opening.lastIndex = from;
  for (let start; (start = opening.exec(text)?.index) !== undefined;) {
    token.lastIndex = start;
    let depth = 0;
    do {
      const [mark] = token.exec(text) ?? [];
      if (!mark) return yield text.slice(start);
      depth += mark === "[" || mark === "{" ? 1 : mark.length === 1 ? -1 : 0;
    } while (depth);
    yield text.slice(start, opening.lastIndex = token.lastIndex);
  }
}
