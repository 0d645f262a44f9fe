// Writes rules as XGrammar's EBNF. Its character classes are wrong beyond ASCII and a fault in its
// input aborts it, so it is given only well-formed rules over bytes, each spelled in ASCII.
import type { CharSet } from "refa";
import { ANY_CHARACTER, type Expr, range, type Rules } from "./rules.ts";

const ESCAPE = 0x7f;
const ASCII = range(0, ESCAPE - 1);
const UTF8_LENGTH_ENDS = [0x7f, 0x7ff, 0xffff];
const encoder = new TextEncoder();

/** The ASCII that stands for a byte in the matcher's grammar and vocabulary. */
export function spellByte(byte: number): number[] {
  return byte < ESCAPE ? [byte] : [ESCAPE, 0x41 + (byte >> 6), 0x30 + (byte & 63)];
}

/** Undefined if no text fits. Branches that could never be finished are left out. */
export function toEbnf(rules: Rules, root: Expr): string | undefined {
  rules.finish();
  const finishable = new Set<number>();
  const canFinish = (expr: Expr): boolean => {
    if (typeof expr === "string") return expr.isWellFormed();
    if (expr.kind === "chars") return !expr.set.isDisjointWith(ANY_CHARACTER);
    if (expr.kind === "rule") return finishable.has(expr.id);
    if (expr.kind === "repeat") return expr.min === 0 || canFinish(expr.item);
    return expr.kind === "seq" ? expr.items.every(canFinish) : expr.items.some(canFinish);
  };
  for (let known = -1; known < finishable.size;) {
    known = finishable.size;
    for (let id = rules.bodies.length - 1; id >= 0; id--) {
      if (!finishable.has(id) && canFinish(rules.bodies[id]!)) finishable.add(id);
    }
  }
  if (!canFinish(root)) return undefined;

  const used = new Set<number>();
  const wideSets = new Map<string, string>();
  const lines: string[] = [];
  const writeChars = (set: CharSet) => {
    const narrow = set.intersect(ASCII).ranges.map(({ min, max }) => `${code(min)}-${code(max)}`);
    const wide = set.intersect(ANY_CHARACTER).without(ASCII);
    const key = wide.toString();
    if (!wide.isEmpty && !wideSets.has(key)) {
      const forms = wide.ranges.flatMap(({ min, max }) => utf8Forms(min, max));
      rules.spend(4 * forms.length);
      wideSets.set(key, `w${wideSets.size}`);
      lines.push(`${wideSets.get(key)} ::= ${forms.join(" | ")}`);
    }
    // The escape comes first, so that ASCII text never makes the matcher consider the wide forms.
    const ways = [
      ...narrow.length ? [`[${narrow.join("")}]`] : [],
      ...wide.isEmpty ? [] : [`${literal([ESCAPE])} ${wideSets.get(key)}`],
    ];
    return `(${ways.join(" | ")})`;
  };
  const write = (expr: Expr): string => {
    if (typeof expr === "string") {
      rules.spend(1 + expr.length / 4);
      return literal([...encoder.encode(expr)].flatMap(spellByte));
    }
    if (expr.kind === "seq") return expr.items.map(write).join(" ") || '""';
    rules.spend(expr.kind === "repeat" ? 2 * (expr.max < Infinity ? expr.max : expr.min + 1) : 1);
    if (expr.kind === "chars") return writeChars(expr.set);
    if (expr.kind === "rule") return used.add(expr.id) && `r${expr.id}`;
    if (expr.kind === "repeat") {
      const { item, min, max } = expr;
      return canFinish(item) ? `${write(item)}{${min},${max < Infinity ? max : ""}}` : '""';
    }
    return `(${expr.items.filter(canFinish).map(write).join(" | ")})`;
  };
  lines.push(`root ::= ${write(root)}`);
  for (const id of used) lines.push(`r${id} ::= ${write(rules.bodies[id]!)}`);
  return lines.join("\n") + "\n";
}

/** Byte patterns for a range of characters, less their first escape. */
function utf8Forms(min: number, max: number): string[] {
  const split = (end: number) => [...utf8Forms(min, end), ...utf8Forms(end + 1, max)];
  const lengthEnd = UTF8_LENGTH_ENDS.find((end) => min <= end && end < max);
  if (lengthEnd) return split(lengthEnd);
  for (const tail of [0x3f, 0xfff, 0x3ffff]) {
    if ((min & ~tail) === (max & ~tail)) break;
    if (min & tail) return split(min | tail);
    if ((max & tail) !== tail) return split((max & ~tail) - 1);
  }
  const [low, high] = [min, max].map((point) => encoder.encode(String.fromCodePoint(point)));
  const parts = [...low].map((byte, index) => {
    const [from, to] = [spellByte(byte), spellByte(high[index])];
    return `${literal(from.slice(index ? 0 : 1, 2))} [${code(from[2])}-${code(to[2])}]`;
  });
  return [parts.join(" ")];
}

function code(ascii: number): string {
  return `\\u${ascii.toString(16).padStart(4, "0")}`;
}

/** A string in the library's grammar cannot hold a zero byte, but a class can. */
function literal(ascii: number[]): string {
  return `"${ascii.map((each) => each ? code(each) : `" [${code(0)}] "`).join("")}"`;
}
