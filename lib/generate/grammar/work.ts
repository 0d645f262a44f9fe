// Grammars are matched on the engine's thread, so their work is counted and limited. It is counted
// in steps, not in time, so that a busy host refuses nothing that an idle one takes.
import { Refusal } from "../protocol.ts";

/** A step is about two microseconds. This many may be spent at once. */
export const MAX_STEPS = 250_000;

/** What the steps are spent on, as an error says it. */
const CAUSES = {
  conditions: 'its "oneOf", "anyOf", "not", "if", "contains" or "uniqueItems" have too many cases',
  size: "it demands too many properties or items",
  text: 'a "pattern" or a length needs too many states',
  parse: "make it less ambiguous",
};

let current: { left: number; param: string } | undefined;

export function spend(steps: number, cause: keyof typeof CAUSES): void {
  if (current && (current.left -= steps) < 0) refuse(cause);
}

export function refuse(cause: keyof typeof CAUSES): never {
  throw tooHard(current?.param ?? "the schema", `it takes too much work: ${CAUSES[cause]}`);
}

function tooHard(param: string, why: string): Refusal {
  return new Refusal(`Cannot enforce ${param}: ${why}`, param, "unsupported_schema");
}

/** The work on one grammar. */
export class Work {
  /** All so far. The memory that the grammar holds is at most in proportion. */
  steps = 0;

  /** `param` is the field of the request that errors name. */
  constructor(readonly param: string) {}

  /** Refuses a task that takes more than `maxSteps`. */
  run<T>(task: () => T, maxSteps = MAX_STEPS): T {
    const [outer, own] = [current, { left: maxSteps, param: this.param }];
    current = own;
    try {
      return task();
    } catch (error) {
      // A RangeError is a full stack.
      throw error instanceof RangeError ? tooHard(this.param, "it is too long or too deep") : error;
    } finally {
      current = outer;
      this.steps += maxSteps - own.left;
    }
  }
}
