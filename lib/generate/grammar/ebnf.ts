// Writes rules as XGrammar's EBNF, keeping to the part of it that the library gets right.
// - Its character classes are wrong beyond ASCII, so the rules are over bytes, spelled in ASCII.
// - It merges too many states where two alternatives begin alike (mlc-ai/xgrammar#632), or a rule
//   begins with a loop (#911). So alternatives are factored here, and there are no groups or loops.
// - A fault in its input aborts it, so no text of a user's reaches it.
import type { CharSet } from "refa";
import { ANY_CHARACTER, type Expr, range, type Rules } from "./rules.ts";

/** In the matcher's vocabulary, these follow the bytes. */
export const [END_TOKEN, SET_MARK_TOKEN] = [256, 257];
const ESCAPE = 0x7f;
const PLAIN = range(1, ESCAPE - 1);
const UTF8_LENGTH_ENDS = [0x7f, 0x7ff, 0xffff];
/** Matches no byte. It keeps the library from inlining a rule, which would undo the factoring. */
const DEAD_END = "[\\u0000] root";
const encoder = new TextEncoder();

/** Terminals and rule names, in EBNF. */
type Sequence = string[];

/** The ASCII that stands for a byte in the matcher's grammar and vocabulary. */
export function spellByte(byte: number): number[] {
  return byte > 0 && byte < ESCAPE ? [byte] : [ESCAPE, 0x41 + (byte >> 6), 0x30 + (byte & 63)];
}

/** Undefined if no text fits. Branches that could never be finished are left out. */
export function toEbnf(rules: Rules, root: Expr): string | undefined {
  rules.finish();
  const canFinish = finishable(rules);
  if (!canFinish(root)) return undefined;
  const used = new Set<number>();
  const helpers = new Map<string, string>();
  const classes = new Map<string, Sequence[]>();

  const body = (options: Sequence[]): string => {
    const factored = [...Map.groupBy(options, ([first]) => first).values()].map((alike) => {
      const [some] = alike;
      let shared = 0;
      while (shared < some.length && alike.every((each) => each[shared] === some[shared])) shared++;
      return [...some.slice(0, shared), ...helper(alike.map((each) => each.slice(shared)))];
    });
    const inlinable = factored.every((each) => each.length && each.every(isTerminal));
    const texts = factored.map((each) => each.join(" ") || '""');
    return [...texts, ...inlinable ? [DEAD_END] : []].join(" | ");
  };
  const helper = (options: Sequence[]): Sequence => {
    if (options.length === 1 || options.every(({ length }) => !length)) return options[0];
    const text = body(options);
    if (!helpers.has(text)) helpers.set(charge(text), `h${helpers.size}`);
    return [helpers.get(text)!];
  };
  const charge = (text: string) => {
    rules.spend(text.split(" ").length / 2);
    return text;
  };
  const optionsOf = (expr: Expr): Sequence[] => {
    if (typeof expr === "string" || expr.kind === "mark") {
      const bytes = typeof expr === "string" ? [...encoder.encode(expr)] : [SET_MARK_TOKEN];
      return [bytes.flatMap(spellByte).map((ascii) => terminal([ascii, ascii]))];
    }
    if (expr.kind === "rule") return used.add(expr.id) && [[`r${expr.id}`]];
    if (expr.kind === "chars") {
      const key = expr.set.toString();
      if (!classes.has(key)) classes.set(key, byteForms(expr.set));
      rules.spend(classes.get(key)!.length / 8);
      return classes.get(key)!;
    }
    if (expr.kind === "alt") return expr.items.filter(canFinish).flatMap(optionsOf);
    if (expr.items.length === 1) return optionsOf(expr.items[0]);
    return [expr.items.flatMap((item) => helper(optionsOf(item)))];
  };

  const lines = [`root ::= ${charge(body(optionsOf(root)))}`];
  for (const id of used) lines.push(`r${id} ::= ${charge(body(optionsOf(rules.bodies[id]!)))}`);
  return [...lines, ...[...helpers].map(([text, name]) => `${name} ::= ${text}`), ""].join("\n");
}

function finishable({ bodies }: Rules): (expr: Expr) => boolean {
  const known = new Set<number>();
  const canFinish = (expr: Expr): boolean => {
    if (typeof expr === "string") return expr.isWellFormed();
    if (expr.kind === "mark") return true;
    if (expr.kind === "chars") return !expr.set.isDisjointWith(ANY_CHARACTER);
    if (expr.kind === "rule") return known.has(expr.id);
    return expr.kind === "seq" ? expr.items.every(canFinish) : expr.items.some(canFinish);
  };
  // Rules may lean on earlier ones or on later ones, so the passes go both ways.
  for (let size = -1, ids = [...bodies.keys()]; size < known.size;) {
    size = known.size;
    ids = ids.filter((id) => !(canFinish(bodies[id]!) && known.add(id))).reverse();
  }
  return canFinish;
}

function byteForms(set: CharSet): Sequence[] {
  const plain = set.intersect(PLAIN).ranges.map(({ min, max }) => [min, max]);
  const escaped = set.intersect(ANY_CHARACTER).without(PLAIN).ranges
    .flatMap(({ min, max }) => utf8Forms(min, max));
  return plain.length ? [[terminal(...plain)], ...escaped] : escaped;
}

function utf8Forms(min: number, max: number): Sequence[] {
  const split = (end: number) => [...utf8Forms(min, end), ...utf8Forms(end + 1, max)];
  const lengthEnd = UTF8_LENGTH_ENDS.find((end) => min <= end && end < max);
  if (lengthEnd) return split(lengthEnd);
  for (const tail of [0x3f, 0xfff, 0x3ffff]) {
    if ((min & ~tail) === (max & ~tail)) break;
    if (min & tail) return split(min | tail);
    if ((max & tail) !== tail) return split((max & ~tail) - 1);
  }
  const [low, high] = [min, max].map((point) =>
    [...encoder.encode(String.fromCodePoint(point))].flatMap(spellByte)
  );
  return [low.map((ascii, index) => terminal([ascii, high[index]]))];
}

/** Equal sets of characters get equal text, which the factoring relies on. */
function terminal(...ranges: number[][]): string {
  const code = (ascii: number) => `\\u${ascii.toString(16).padStart(4, "0")}`;
  if (ranges.length === 1 && ranges[0][0] === ranges[0][1]) return `"${code(ranges[0][0])}"`;
  return `[${ranges.map((ends) => ends.map(code).join("-")).join("")}]`;
}

function isTerminal(atom: string): boolean {
  return atom[0] === '"' || atom[0] === "[";
}
