// A schema as a formula of logic. Every keyword becomes a few kinds of atom, each of which can be
// negated, so `not`, `oneOf` and `if` are as exact as the rest.
import type { Language, Languages } from "./language.ts";
import { keyOf, type Kind, kindOf, type Value } from "./values.ts";
import { spend } from "./work.ts";

/** How a schema would like its values written. It demands nothing. */
export interface Style {
  /** Of `properties`, in their order. Absent if it leaves the keys open. */
  names?: string[];
  required: string[];
  /** The other keys that it asks for. */
  invited: Formula;
  /** What it seems to be, if it has no `type`. */
  implied?: Kind;
}

type Node =
  | { op: "and" | "or" | "one"; parts: Formula[] }
  | { op: "not"; part: Formula }
  /** A condition. Its style only adds to that of the value. */
  | { op: "aside"; part: Formula }
  /** Stands for a schema that is read later, so that schemas can recurse. */
  | { op: "lazy"; readonly part: Formula }
  | { op: "style"; style: Style }
  | { op: "type"; kinds: Kind[] }
  | { op: "among"; values: Map<string, Value> }
  /** Values of other kinds pass. The atoms below stand only here, under their own kind. */
  | { op: "when"; kind: Kind; part: Formula }
  | { op: "text"; language: Language }
  | { op: "least"; limit: bigint }
  | { op: "most"; limit: bigint }
  | { op: "multiple"; step: bigint }
  /** Each property of this name, or whose name fits these keys, fits `value`. */
  | { op: "members"; keys: string | Formula; value: Formula }
  | { op: "size"; most: number }
  /** At most so many of the items in a range of places fit `value`. */
  | { op: "items"; from: number; to: number; value: Formula; most: number }
  | { op: "unique" }
  /** The property or item that is being written fits `value`. */
  | { op: "hole"; value: Formula };

export type Formula = Node & { readonly id: number; negation?: Formula };
export type Atom<Op> = Formula & { op: Op };

export const TRUE: Formula = { op: "and", parts: [], id: 0 };
export const FALSE: Formula = { op: "or", parts: [], id: 1 };

/** How many parts of formulas are remembered. Each takes some tens of bytes. */
const MAX_REMEMBERED = 500_000;

export const partsOf = (op: "and" | "or", formula: Formula): Formula[] =>
  formula.op === op ? formula.parts : [formula];

/** Makes formulas. Equal ones are the same object, so what is learnt of one is learnt once. */
export class Formulas {
  readonly #memos: Map<unknown, unknown>[] = [];
  #remembered = 0;
  readonly #known = this.memo<string, Formula>();
  readonly #verdicts = new WeakMap<object, Map<Formula, boolean>>();
  #lastId = FALSE.id;
  readonly unique = this.#make("unique", { op: "unique" });

  constructor(readonly languages: Languages) {}

  /** A table that only saves work. */
  memo<Key, Entry>(): Map<Key, Entry> {
    const memo = new Map<Key, Entry>();
    this.#memos.push(memo);
    return memo;
  }

  /** Empties those tables if they have grown large, as a long set makes them. Not during a search. */
  trim(): void {
    if (this.#remembered < MAX_REMEMBERED) return;
    for (const memo of this.#memos) memo.clear();
    this.#remembered = 0;
  }

  /** A formula that is equal to no other. */
  fresh(node: Node): Formula {
    spend(2, "conditions");
    this.#remembered += 8 + ("parts" in node ? node.parts.length : 0);
    if (node.op === "among") this.#remembered += 2 * node.values.size;
    return Object.assign(node, { id: ++this.#lastId });
  }

  lazy(make: () => Formula): Atom<"lazy"> {
    let made: Formula | undefined;
    return this.fresh({
      op: "lazy",
      get part() {
        return made ??= make();
      },
    }) as Atom<"lazy">;
  }

  and(parts: Formula[]): Formula {
    return this.#join("and", parts, TRUE, FALSE);
  }

  or(parts: Formula[]): Formula {
    return this.#join("or", parts, FALSE, TRUE);
  }

  not(part: Formula): Formula {
    if (part === TRUE || part === FALSE) return part === TRUE ? FALSE : TRUE;
    if (part.op === "not") return part.part;
    return part.negation ??= this.fresh({ op: "not", part });
  }

  when(kind: Kind, parts: Formula[]): Formula {
    const part = this.and(parts);
    return part === TRUE ? TRUE : this.#make(`when ${kind} ${part.id}`, { op: "when", kind, part });
  }

  type(...kinds: Kind[]): Formula {
    return this.#make(`type ${kinds}`, { op: "type", kinds });
  }

  among(list: Value[]): Formula {
    if (!list.length) return FALSE;
    const keys = list.map((value) => keyOf(value, true));
    const key = `among ${keys}`;
    spend(list.length / 4 + key.length / 64, "conditions");
    return this.#known.getOrInsertComputed(key, () => {
      const sorted = (value: Value, at: number) =>
        typeof value === "object" ? keyOf(value) : keys[at];
      return this.fresh({ op: "among", values: new Map(list.map((v, at) => [sorted(v, at), v])) });
    });
  }

  text(language: Language): Formula {
    return this.#make(`text ${language.id}`, { op: "text", language });
  }

  bound(op: "least" | "most", limit: bigint): Formula {
    return this.#make(`${op} ${keyOf(limit)}`, { op, limit } as Node);
  }

  multiple(step: bigint): Formula {
    return this.#make(`multiple ${keyOf(step)}`, { op: "multiple", step });
  }

  members(keys: string | Formula, value: Formula): Formula {
    if (keys === FALSE || value === TRUE) return TRUE;
    const key = `members ${value.id} ${typeof keys === "string" ? `"${keys}` : keys.id}`;
    return this.#make(key, { op: "members", keys, value });
  }

  /** It has a property of this name that fits `value`. */
  has(name: string, value = TRUE): Formula {
    return this.not(this.members(name, this.not(value)));
  }

  size(most: number): Formula {
    return most < 0 ? FALSE : this.#make(`size ${most}`, { op: "size", most });
  }

  items(value: Formula, most: number, from = 0, to = Infinity): Formula {
    if (most < 0) return FALSE;
    if (value === FALSE || most >= to - from) return TRUE;
    const key = `items ${value.id} ${most} ${from} ${to}`;
    return this.#make(key, { op: "items", from, to, value, most });
  }

  hole(given: Formula): Formula {
    const isNegated = given.op === "not";
    const inner = isNegated ? given.part : given;
    if (inner.op === "lazy") return this.hole(isNegated ? this.not(inner.part) : inner.part);
    if (given === TRUE || given === FALSE) return given;
    return this.#make(`hole ${given.id}`, { op: "hole", value: given });
  }

  /** Whether a value is valid. */
  holds(formula: Formula, value: Value): boolean {
    spend(0.125, "conditions");
    const holds = (part: Formula) => this.holds(part, value);
    switch (formula.op) {
      case "and":
        return formula.parts.every(holds);
      case "or":
        return formula.parts.some(holds);
      case "one":
        return formula.parts.filter(holds).length === 1;
      case "not":
        return !holds(formula.part);
      case "aside":
        return holds(formula.part);
      case "lazy":
        // Or each level of a nested value would judge all below it again.
        return typeof value !== "object" || !value
          ? holds(formula.part)
          : this.#verdicts.getOrInsertComputed(value, () => new Map())
            .getOrInsertComputed(formula.part, holds);
      case "style":
      case "hole":
        return true;
      case "type":
        return formula.kinds.includes(kindOf(value));
      case "among":
        return formula.values.has(keyOf(value));
      case "when":
        return kindOf(value) !== formula.kind || holds(formula.part);
      case "text":
        return formula.language.has(value as string);
      case "least":
        return value as bigint >= formula.limit;
      case "most":
        return value as bigint <= formula.limit;
      case "multiple":
        return value as bigint % formula.step === 0n;
      case "members": {
        const [{ keys }, object] = [formula, value as Map<string, Value>];
        const names = typeof keys === "string" ? [keys] : [...object.keys()];
        return names.every((name) =>
          !object.has(name) || !this.covers(keys, name) ||
          this.holds(formula.value, object.get(name)!)
        );
      }
      case "size":
        return (value as Map<string, Value>).size <= formula.most;
      case "items":
        return (value as Value[]).slice(formula.from, formula.to)
          .filter((item) => this.holds(formula.value, item)).length <= formula.most;
      case "unique": {
        const items = value as Value[];
        return new Set(items.map((item) => keyOf(item))).size === items.length;
      }
    }
  }

  covers(keys: string | Formula, name: string): boolean {
    return typeof keys === "string" ? keys === name : this.holds(keys, name);
  }

  /** Parts keep their order, since properties are written in the order of their schemas. */
  #join(op: "and" | "or", given: Formula[], neutral: Formula, decisive: Formula): Formula {
    const parts = new Set<Formula>();
    for (const each of given) {
      if (each === decisive) return decisive;
      for (const part of partsOf(op, each)) parts.add(part);
    }
    spend(0.25 + parts.size / 8, "conditions");
    const list = withoutImplied(op, [...parts]);
    if (list.length < 2) return list[0] ?? neutral;
    if (list.some((part) => part.op === "not" && parts.has(part.part))) return decisive;
    return this.#make(`${op} ${list.map(({ id }) => id)}`, { op, parts: list });
  }

  #make(key: string, node: Node): Formula {
    return this.#known.getOrInsertComputed(key, () => this.fresh(node));
  }
}

/** Of two limits on the same count of items, only one matters. Counting down would pile them up. */
function withoutImplied(op: "and" | "or", parts: Formula[]): Formula[] {
  const counts = [];
  for (const part of parts) {
    const atom = part.op === "not" ? part.part : part;
    if (atom.op !== "items" || atom.to < Infinity) continue;
    const sign = (atom === part) === (op === "and") ? 1 : -1;
    counts.push({ part, key: `${sign} ${atom.from} ${atom.value.id}`, rank: sign * atom.most });
  }
  if (counts.length < 2) return parts;
  const implied = new Set(
    [...Map.groupBy(counts, ({ key }) => key).values()]
      .flatMap((alike) => alike.sort((a, b) => a.rank - b.rank).slice(1).map(({ part }) => part)),
  );
  return parts.filter((part) => !implied.has(part));
}
