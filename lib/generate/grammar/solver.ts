// Finds a value that fits a formula. A byte is allowed only if such a value can still be written,
// which is what keeps a model out of dead ends.
import { arrayExample } from "./arrays.ts";
import { FALSE, type Formula, partsOf, TRUE } from "./formula.ts";
import { Numbers } from "./numbers.ts";
import { objectExample } from "./objects.ts";
import { type Kind, KINDS, type Value } from "./values.ts";
import { Views } from "./views.ts";
import { spend } from "./work.ts";

/** Gives a value that fits all of some atoms, which may be negated. */
type Theory<T> = (literals: Formula[]) => T | undefined;

export class Solver extends Views {
  readonly #examples = this.memo<string, Value | undefined>();
  readonly #distinct = this.memo<Formula, Value[]>();
  readonly #numbers = this.memo<Formula, Numbers>();
  /** The searches under way, with the depth of each, and the lowest that one below has met. */
  readonly #open = new Map<string, number>();
  #lowest = Infinity;

  isPossible(formula: Formula, kind?: Kind): boolean {
    return this.example(formula, kind) !== undefined;
  }

  example(formula: Formula, kind?: Kind): Value | undefined {
    if (!kind) {
      const found = KINDS.find((each) => this.isPossible(formula, each));
      return found && this.example(formula, found);
    }
    const view = this.view(formula, kind);
    if (view === FALSE) return undefined;
    const key = `${kind}${view.id}`;
    if (this.#examples.has(key)) return this.#examples.get(key);
    // A value that needs another like itself inside it is no use as an example.
    if (this.#open.has(key)) {
      this.#lowest = Math.min(this.#lowest, this.#open.get(key)!);
      return undefined;
    }
    const [depth, outer] = [this.#open.size, this.#lowest];
    this.#open.set(key, depth);
    this.#lowest = Infinity;
    try {
      const example = this.#find(view, kind);
      if (example !== undefined || this.#lowest >= depth) this.#examples.set(key, example);
      return example;
    } finally {
      this.#open.delete(key);
      this.#lowest = Math.min(outer, this.#lowest);
    }
  }

  /** Values that fit, no two of them equal, for as long as there are any. */
  *examples(formula: Formula): Generator<Value> {
    const found = this.#distinct.getOrInsert(formula, []);
    for (let at = 0;; at++) {
      if (at === found.length) {
        const next = this.example(this.and([formula, this.not(this.among(found))]));
        if (next === undefined) return;
        // A search of a recursive schema may have found it meanwhile.
        if (at === found.length) found.push(next);
      }
      yield found[at];
    }
  }

  numbers(formula: Formula): Numbers {
    const view = this.view(formula, "number");
    return this.#numbers.getOrInsertComputed(view, () => new Numbers(this, view));
  }

  /** Backtracks over the choices of a view, but only over those that the last example breaks. */
  search<T extends Value>(view: Formula, theory: Theory<T>): T | undefined {
    const failures = new Map<Formula, number>();
    const solve = (given: Formula[], refuted: Set<Formula>): T | undefined => {
      const facts = new Set(given.flatMap((each) => partsOf("and", each)));
      spend(1 + facts.size / 8, "conditions");
      const isRefuted = (way: Formula) =>
        refuted.has(way) ||
        partsOf("and", way).some((part) =>
          refuted.has(part) || facts.has(part.op === "not" ? part.part : part.negation!)
        );
      const example = theory([...facts].filter(({ op }) => op !== "or"));
      if (example === undefined) return undefined;
      const broken = [...facts].filter((fact) => fact.op === "or" && !this.holds(fact, example))
        .map((choice) => ({ choice, ways: partsOf("or", choice).filter((w) => !isRefuted(w)) }));
      if (!broken.length) return example;
      const forced = broken.filter(({ ways }) => ways.length === 1);
      // A choice that has failed is tried first, so that its cause is not buried under others.
      const rank = ({ choice, ways }: typeof broken[0]) =>
        ways.length ? 1 / ways.length + (failures.get(choice) ?? 0) : Infinity;
      const { choice, ways } = broken.reduce((a, b) => rank(b) > rank(a) ? b : a);
      if (ways.length && forced.length > 1) {
        for (const each of forced) facts.delete(each.choice);
        return solve([...facts, ...forced.map(({ ways }) => ways[0])], refuted);
      }
      facts.delete(choice);
      const tried = new Set(refuted);
      for (const way of ways) {
        const found = solve([...facts, way], tried);
        if (found !== undefined) return found;
        tried.add(way);
      }
      failures.set(choice, (failures.get(choice) ?? 0) + 1);
    };
    return solve([view], new Set());
  }

  /**
   * What the property or item in the holes of a view must fit, so that the rest of its array or
   * object can still be written. `onRest` hears of an example of the rest for each way.
   */
  demand(view: Formula, kind: Kind, onRest: (rest: Value) => void = () => {}): Formula {
    const canEnd = (rest: Formula) => {
      const example = this.example(rest, kind);
      if (example !== undefined) onRest(example);
      return example !== undefined;
    };
    const fill = (each: Formula, by: (hole: Formula & { op: "hole" }) => Formula) =>
      this.rewrite(each, (atom) => atom.op === "hole" ? by(atom) : atom);
    const visit = (each: Formula, known: Formula): Formula => {
      if (each.op === "or") return this.or(each.parts.map((part) => visit(part, known)));
      const sure = partsOf("and", each).filter((part) => part.op === "hole");
      if (sure.length) {
        const demand = this.and(sure.map(({ value }) => value));
        const more = this.and([known, demand]);
        if (!this.isPossible(more)) return FALSE;
        return this.and([demand, visit(fill(each, (h) => sure.includes(h) ? TRUE : h), more)]);
      }
      // No hole is negated, so a value that fits more of them is never worse.
      if (canEnd(fill(each, () => FALSE))) return TRUE;
      const hole = this.atoms(each).find((atom) => atom.op === "hole");
      if (!hole || !canEnd(fill(each, () => TRUE))) return FALSE;
      const listed = this.listed(known);
      if (listed) return this.among([...listed.values()].filter((v) => canEnd(this.fill(each, v))));
      const [fitting, failing] = [TRUE, FALSE].map((to) => fill(each, (h) => h === hole ? to : h));
      const otherwise = this.and([known, this.not(hole.value)]);
      return this.or([
        visit(this.and([hole, fitting]), known),
        this.isPossible(otherwise) ? visit(failing, otherwise) : FALSE,
      ]);
    };
    return visit(view, TRUE);
  }

  /** What is left of a view once this value stands in its holes. */
  fill(view: Formula, value: Value): Formula {
    return this.rewrite(
      view,
      (atom) => atom.op !== "hole" ? atom : this.holds(atom.value, value) ? TRUE : FALSE,
    );
  }

  #find(view: Formula, kind: Kind): Value | undefined {
    switch (kind) {
      case "null":
        return this.holds(view, null) ? null : undefined;
      case "boolean":
        return [false, true].find((value) => this.holds(view, value));
      case "number":
        return this.numbers(view).example();
      case "string":
        return this.language(view).example();
      case "array":
        return this.search(view, (literals) => arrayExample(this, literals));
      case "object":
        return this.search(view, (literals) => objectExample(this, literals));
    }
  }
}
