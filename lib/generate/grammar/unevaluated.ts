/** `unevaluatedProperties` and `unevaluatedItems`, which depend on the schemas that a value fits. */
import { FALSE, type Formula, type Formulas, TRUE } from "./formula.ts";

/** What one schema evaluates, in a value that fits `guard`. */
export interface Evaluator {
  guard: Formula;
  names: string[];
  /** Further keys. */
  keys: Formula;
  /** Of leading items. */
  count: number;
  /** Further items. */
  items: Formula;
}

export function unevaluatedProperties(f: Formulas, all: Evaluator[], value: Formula): Formula {
  const names = [...new Set(all.flatMap((each) => each.names))];
  const members = (keys: string | Formula) => f.when("object", [f.members(keys, value)]);
  const named = names.map((name) => {
    const own = all.filter((each) => each.names.includes(name) || f.holds(each.keys, name));
    return f.or([...own.map(({ guard }) => guard), members(name)]);
  });
  const others = anySubset(
    f,
    all.filter(({ keys }) => keys !== FALSE),
    (some) => members(f.not(f.or([f.among(names), ...some.map(({ keys }) => keys)]))),
  );
  return f.when("object", [...named, others]);
}

export function unevaluatedItems(f: Formulas, all: Evaluator[], value: Formula): Formula {
  const rest = anySubset(f, all.filter(({ count, items }) => count || items !== FALSE), (some) => {
    const faulty = f.not(f.or([value, ...some.map(({ items }) => items)]));
    return f.when("array", [f.items(faulty, 0, Math.max(0, ...some.map(({ count }) => count)))]);
  });
  return f.when("array", [rest]);
}

/** More evaluators only ever allow more, so any that apply will do. */
function anySubset(
  f: Formulas,
  [first, ...later]: Evaluator[],
  demand: (some: Evaluator[]) => Formula,
  some: Evaluator[] = [],
): Formula {
  const enough = demand(some);
  if (!first || enough === TRUE) return enough;
  return f.or([
    f.and([first.guard, anySubset(f, later, demand, [...some, first])]),
    first.guard === TRUE ? FALSE : anySubset(f, later, demand, some),
  ]);
}
