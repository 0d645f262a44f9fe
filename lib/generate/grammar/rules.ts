import { CharSet } from "refa";
import { Refusal } from "../protocol.ts";
import type { Unenforceable } from "./keywords.ts";

/** Compiling takes time in proportion to this, and holds up every other request meanwhile. */
export const MAX_GRAMMAR_SIZE = 20_000;
/** Long repeats are built from blocks of this many, so that they take few rules. */
const BLOCK = 16;

export const MAX_CODE_POINT = 0x10ffff;
/** Every character that UTF-8 can hold. */
export const ANY_CHARACTER = range(0, 0xd7ff).union(range(0xe000, MAX_CODE_POINT));

export type Expr =
  | string
  | { kind: "chars"; set: CharSet }
  | { kind: "seq" | "alt"; items: Expr[] }
  | { kind: "rule"; id: number }
  | { kind: "mark" };

export const seq = (...items: Expr[]): Expr => ({ kind: "seq", items });
export const alt = (...items: Expr[]): Expr => ({ kind: "alt", items });
export const optional = (item: Expr): Expr => alt(item, "");
export const chars = (set: CharSet): Expr => ({ kind: "chars", set });
export const NEVER = alt();
/** No text. It may follow the bracket of an array whose items must differ: see sets.ts. */
export const SET_MARK: Expr = { kind: "mark" };

export function range(min: number, max = min): CharSet {
  return CharSet.empty(MAX_CODE_POINT).union([{ min, max }]);
}

export function oneOf(characters: string): CharSet {
  return CharSet.empty(MAX_CODE_POINT).union(
    ...[...characters].map((character) => range(character.codePointAt(0)!)),
  );
}

/** A context-free grammar under construction. Every constraint becomes one. */
export class Rules {
  readonly bodies: (Expr | undefined)[] = [];
  /** Where the grammar departs from a schema, in the order that they were met. */
  readonly omissions: Unenforceable[] = [];
  readonly #ids = new Map<string, number>();
  readonly #pending: (() => void)[] = [];
  #size = 0;
  #lastId = 0;

  /** `param` is the field of the request that errors name. */
  constructor(readonly param: string) {}

  /** A rule whose body is built once for each key, and later, so that rules can recurse. */
  define(key: string, body: () => Expr): Expr {
    if (!this.#ids.has(key)) {
      const id = this.bodies.push(undefined) - 1;
      this.#ids.set(key, id);
      this.#pending.push(() => this.bodies[id] = body());
      this.spend(1);
    }
    return { kind: "rule", id: this.#ids.get(key)! };
  }

  /** For the keys of a family of rules. */
  uniqueId(): number {
    return ++this.#lastId;
  }

  name(body: Expr): Expr {
    const isNamed = typeof body !== "string" && body.kind === "rule";
    return isNamed ? body : this.define(`#${this.bodies.length}`, () => body);
  }

  repeat(body: Expr, min: number, max = Infinity): Expr {
    if (min > max) return NEVER;
    if (max === 0) return "";
    const item = this.name(body);
    if (min === 0 && max === Infinity) {
      const loop: Expr = this.define(`#${this.bodies.length}`, () => optional(seq(item, loop)));
      return loop;
    }
    if (min === max && max <= BLOCK) return seq(...Array(max).fill(item));
    if (min === 0 && max <= BLOCK) {
      return Array<Expr>(max).fill(item).reduce((rest) => this.name(optional(seq(item, rest))), "");
    }
    const block = seq(...Array(BLOCK).fill(item));
    const [blocks, rest] = [Math.floor(max / BLOCK), max % BLOCK];
    if (min === max) return seq(this.repeat(block, blocks, blocks), this.repeat(item, rest, rest));
    if (min > 0) return seq(this.repeat(item, min, min), this.repeat(item, 0, max - min));
    return alt(
      seq(this.repeat(block, 0, blocks - 1), this.repeat(item, 0, BLOCK - 1)),
      seq(this.repeat(block, blocks, blocks), this.repeat(item, 0, rest)),
    );
  }

  /** Builds the bodies that are still to be built. */
  finish(): void {
    for (let next = 0; next < this.#pending.length; next++) this.#pending[next]();
    this.#pending.length = 0;
  }

  spend(size: number): void {
    if ((this.#size += size) <= MAX_GRAMMAR_SIZE) return;
    throw new Refusal(
      `${this.param} needs a grammar of more than ${MAX_GRAMMAR_SIZE} parts, which would take ` +
        "too long to compile: simplify it",
      this.param,
    );
  }
}
