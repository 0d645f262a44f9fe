import { CharSet } from "refa";
import { Refusal } from "../protocol.ts";
import { ANY_CHARACTER, MAX_CODE_POINT, range } from "./characters.ts";
import { alt, chars, type Expr, type Rules, seq } from "./rules.ts";

const MAX_NESTING = 64;
const ESCAPES: Record<string, string> = { n: "\n", r: "\r", t: "\t" };
const REPEATS: Record<string, [number, number]> = {
  "*": [0, Infinity],
  "+": [1, Infinity],
  "?": [0, 1],
};

/** Reads a grammar in llama.cpp's GBNF, and returns its `root`. */
export function parseGbnf(source: string, rules: Rules): Expr {
  const bodies = new Map<string, Expr>();
  let at = 0;
  const fail = (problem: string): never => {
    const line = source.slice(0, at).split("\n").length;
    throw new Refusal(`grammar, line ${line}: ${problem}`, "grammar");
  };
  const take = (pattern: RegExp) => {
    pattern.lastIndex = at;
    const match = pattern.exec(source);
    if (match) at = pattern.lastIndex;
    return match;
  };
  const next = (pattern: RegExp) => {
    while (take(/\s+|#[^\r\n]*/y));
    return take(pattern);
  };
  const rule = (name: string) => {
    const usedAt = at;
    return rules.define(`gbnf ${name}`, () => {
      at = usedAt;
      return bodies.get(name) ?? fail(`the rule ${name} is not defined`);
    });
  };

  function character(): number {
    const hex = take(/\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8})/y)?.[1].slice(1);
    if (hex) {
      const point = parseInt(hex, 16);
      return point <= MAX_CODE_POINT ? point : fail(`${hex} is not a character`);
    }
    const [, escaped, plain] = take(/\\([nrt\W])|([^\\])/uy) ??
      fail(at < source.length ? "unknown escape" : "a string or class is not closed");
    return (plain ?? ESCAPES[escaped] ?? escaped).codePointAt(0)!;
  }

  function characterClass(): Expr {
    const negated = take(/\^/y);
    const ranges: CharSet[] = [];
    while (!take(/\]/y)) {
      const min = character();
      const max = take(/-(?!\])/y) ? character() : min;
      ranges.push(min <= max ? range(min, max) : fail("a range runs backwards"));
    }
    const set = CharSet.empty(MAX_CODE_POINT).union(...ranges);
    return chars(negated ? set.negate() : set);
  }

  function atom(depth: number): Expr | undefined {
    if (next(/"/y)) {
      let text = "";
      while (!take(/"/y)) text += String.fromCodePoint(character());
      return text;
    }
    if (next(/\[/y)) return characterClass();
    if (next(/\./y)) return chars(ANY_CHARACTER);
    if (next(/\(/y)) {
      if (depth >= MAX_NESTING) fail(`groups nest more than ${MAX_NESTING} deep`);
      const inner = alternatives(depth + 1);
      return next(/\)/y) ? inner : fail("expected )");
    }
    // A name before ::= starts the next rule.
    const name = next(/[\w-]+(?![\w-])(?!\s*::=)/y)?.[0];
    return name === undefined ? undefined : rule(name);
  }

  function repeated(item: Expr): Expr {
    const [mark, min, comma, max] = next(/[*+?]|\{\s*(\d{1,9})\s*(,?)\s*(\d{0,9})\s*\}/y) ?? [];
    if (!mark) return item;
    const bounds = REPEATS[mark] ?? [Number(min), Number(comma ? max || Infinity : min)];
    if (bounds[0] > bounds[1]) fail(`${mark} runs backwards`);
    return repeated(rules.repeat(item, ...bounds));
  }

  function alternatives(depth: number): Expr {
    const options: Expr[] = [];
    do {
      const items: Expr[] = [];
      for (let item; (item = atom(depth)) !== undefined;) items.push(repeated(item));
      options.push(seq(...items));
    } while (next(/\|/y));
    return alt(...options);
  }

  while (!next(/$/y)) {
    const [, name] = next(/([\w-]+)\s*::=/y) ??
      fail(`expected a rule like name ::= ..., not ${JSON.stringify(source.slice(at, at + 12))}`);
    bodies.set(name, alternatives(0));
  }
  return rule("root");
}
