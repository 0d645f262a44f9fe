/** What an object's view demands of its next property, and of the properties after that. */
import { type Atom, type Formula, TRUE } from "./formula.ts";
import type { Language } from "./language.ts";
import type { Solver } from "./solver.ts";
import type { Value } from "./values.ts";
import { spend } from "./work.ts";

/** The view of the rest, with holes for the value of this property. `skipped` ones never come. */
export function afterName(solver: Solver, view: Formula, name: string, skipped: string[]): Formula {
  const absent = new Set(skipped);
  return solver.rewrite(view, (atom) => {
    if (atom.op === "size") return solver.size(atom.most - 1);
    const { keys, value } = atom as Atom<"members">;
    if (keys === name) return solver.hole(value);
    if (typeof keys === "string") return absent.has(keys) ? TRUE : atom;
    return solver.holds(keys, name) ? solver.and([solver.hole(value), atom]) : atom;
  });
}

/** The names that atoms single out, and the classes of other names that no atom tells apart. */
export function nameClasses(solver: Solver, atoms: Formula[], taken: Iterable<string> = []) {
  const { languages } = solver;
  const keys = new Set(atoms.filter((atom) => atom.op === "members").map(({ keys }) => keys));
  const named = new Set([...keys].filter((each) => typeof each === "string"));
  const classes = (): Language[] =>
    [...keys].filter((each) => typeof each !== "string").map((each) => solver.language(each))
      .reduce(
        (classes, inside) =>
          classes.flatMap((each) =>
            [inside, languages.not(inside)].map((side) => languages.and(each, side))
          ).filter(({ isEmpty }) => !isEmpty),
        [languages.not(languages.words([...named, ...taken]))],
      );
  return { named: [...named.difference(new Set(taken))], classes };
}

export function objectExample(solver: Solver, literals: Formula[]): Map<string, Value> | undefined {
  const negated = literals.filter((literal) => literal.op === "not").map(({ part }) => part);
  const sizes = (atoms: Formula[]) => atoms.filter((it) => it.op === "size").map((it) => it.most);
  const [min, max] = [Math.max(-1, ...sizes(negated)) + 1, Math.min(...sizes(literals))];
  const needs = negated.filter((atom) => atom.op === "members");
  const limits = literals.filter((atom) => atom.op === "members");
  const byName = (atoms: Atom<"members">[]) =>
    Map.groupBy(atoms, ({ keys }) => typeof keys === "string" ? keys : null);
  const [needed, limited] = [byName(needs), byName(limits)];
  const valueOf = (name: string) =>
    solver.example(solver.and([
      ...(limited.get(name) ?? []).map(({ value }) => value),
      ...(limited.get(null) ?? []).filter((it) => solver.covers(it.keys, name))
        .map(({ value }) => value),
      ...(needed.get(name) ?? []).map(({ value }) => solver.not(value)),
    ]));

  const object = new Map<string, Value>();
  const add = (name: string) => {
    spend(1, "size");
    const value = name.isWellFormed() ? valueOf(name) : undefined;
    return value !== undefined && object.set(name, value);
  };
  if (min > max || !needed.keys().every((name) => name === null || add(name))) return undefined;
  if (object.size > max) return undefined;

  const atoms = [...limits, ...needs];
  const unnamed = needed.get(null)?.[0];
  if (unnamed) {
    // Some property must break it. One name can stand for its whole class.
    const { named, classes } = nameClasses(solver, atoms);
    const others = literals.filter((literal) => literal !== solver.not(unnamed));
    for (const name of [...classes().flatMap((each) => each.example() ?? []), ...named]) {
      if (!solver.covers(unnamed.keys, name)) continue;
      const found = objectExample(solver, [...others, solver.has(name, solver.not(unnamed.value))]);
      if (found) return found;
    }
    return undefined;
  }
  while (object.size < min) {
    const { named, classes } = nameClasses(solver, atoms, [...object.keys()]);
    if (!named.some(add) && !classes().some((each) => add(each.example()!))) return undefined;
  }
  return object;
}
