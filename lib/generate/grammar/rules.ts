import type { CharSet } from "refa";
import { Pace } from "../../base/pace.ts";
import { ANY_CHARACTER } from "./characters.ts";
import type { Language } from "./language.ts";
import { type Matcher, oneCharacter, plainText } from "./matcher.ts";
import { MAX_STEPS, spend, Work } from "./work.ts";

/** Long repeats are built from blocks of this many, so that they take few rules. */
const BLOCK = 16;
const MAX_COMPILE_STEPS = 10 * MAX_STEPS;

export type Expr =
  | string
  | { kind: "seq" | "alt"; items: Expr[] }
  | { kind: "rule"; id: number }
  /** Text that a matcher of its own reads. It has none if no text fits. */
  | { kind: "matcher"; start(): Matcher | undefined };

export const seq = (...items: Expr[]): Expr => ({ kind: "seq", items });
export const alt = (...items: Expr[]): Expr => ({ kind: "alt", items });
export const optional = (item: Expr): Expr => alt(item, "");
export const NEVER = alt();

export function matching(make: () => Matcher | undefined): Expr {
  let made: [Matcher | undefined] | undefined;
  return { kind: "matcher", start: () => (made ??= [make()])[0] };
}

export function chars(set: CharSet): Expr {
  return matching(() => set.isDisjointWith(ANY_CHARACTER) ? undefined : oneCharacter(set));
}

export function textOf(language: Language): Expr {
  return matching(() => language.isEmpty ? undefined : plainText(language));
}

/** A context-free grammar under construction. Every constraint becomes one. */
export class Rules {
  readonly bodies: Expr[] = [];
  readonly work: Work;
  readonly #ids = new Map<string, number>();
  readonly #pace = new Pace();
  readonly #pending: (() => void)[] = [];

  /** `param` is the field of the request that errors name. */
  constructor(readonly param: string, private readonly signal?: AbortSignal) {
    this.work = new Work(param);
  }

  /** A rule whose body is built once for each key, and later, so that rules can recurse. */
  define(key: string, body: () => Expr): Expr {
    if (!this.#ids.has(key)) {
      const id = this.bodies.length;
      this.#ids.set(key, id);
      this.name(NEVER);
      this.defer(() => this.bodies[id] = body());
    }
    return { kind: "rule", id: this.#ids.get(key)! };
  }

  name(body: Expr): Expr {
    if (typeof body !== "string" && body.kind === "rule") return body;
    spend(1, "size");
    return { kind: "rule", id: this.bodies.push(body) - 1 };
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

  /** Leaves a task until the running one has ended. */
  defer(task: () => void): void {
    this.#pending.push(task);
  }

  /** The thread can do other things between two tasks. */
  async #finish(): Promise<void> {
    try {
      for (const task of this.#pending) {
        this.work.run(task, Math.min(MAX_STEPS, MAX_COMPILE_STEPS - this.work.steps));
        if (this.#pace.isDue) await this.#pace.pause();
        this.signal?.throwIfAborted();
      }
    } finally {
      this.#pending.length = 0;
    }
  }

  /** Does a task, and all that it defers. */
  async run<T>(task: () => T): Promise<T> {
    let result: T;
    this.defer(() => result = task());
    await this.#finish();
    return result!;
  }
}
