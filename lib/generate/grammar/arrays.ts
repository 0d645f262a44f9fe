/** What an array's view demands of its next item, and of the items after that. */
import { type Atom, FALSE, type Formula, partsOf, TRUE } from "./formula.ts";
import type { Solver } from "./solver.ts";
import { keyOf, type Value } from "./values.ts";
import { spend } from "./work.ts";

export interface NextItem {
  demand: Formula;
  rest(item: Value): Formula;
}

export function nextItem(solver: Solver, view: Formula): NextItem {
  const examples: Value[] = [];
  const { demand, rest } = firstItem(solver, view, (items) => examples.push(...items as Value[]));
  if (isUniform(partsOf("and", view)) || !solver.atoms(view).includes(solver.unique)) {
    return { demand, rest };
  }
  // `demand` does not know that the item is used up. If the rest needs it, every example has it.
  const needed = examples.filter((item) => !solver.isPossible(rest(item), "array"));
  // Nor does it know that the item may be the one that comes twice.
  const sure = (solver.example(view, "array") as Value[] | undefined)?.slice(0, 1) ?? [];
  const spared = solver.and([demand, solver.not(solver.among(needed))]);
  const lacking = sure.filter((item) => !solver.holds(spared, item));
  return { demand: solver.or([spared, solver.among(lacking)]), rest };
}

function firstItem(solver: Solver, view: Formula, onRest?: (rest: Value) => void): NextItem {
  const holed = solver.rewrite(view, (atom) => {
    if (atom.op !== "items") return atom;
    const { value, most, from, to } = atom;
    const later = (most: number) => solver.items(value, most, Math.max(0, from - 1), to - 1);
    if (from > 0) return later(most);
    if (value === TRUE) return later(most - 1);
    return solver.and([later(most), solver.or([solver.hole(solver.not(value)), later(most - 1)])]);
  });
  const without = (item: Value) => solver.items(solver.among([item]), 0);
  return {
    demand: solver.demand(holed, "array", onRest),
    rest: (item) =>
      solver.rewrite(
        solver.fill(holed, item),
        (atom) => atom.op === "unique" ? solver.and([atom, without(item)]) : atom,
      ),
  };
}

export function arrayExample(solver: Solver, literals: Formula[]): Value[] | undefined {
  const view = solver.and(literals);
  if (view === FALSE) return undefined;
  if (solver.holds(view, [])) return [];
  const limits = literals.filter((literal) => literal.op === "items");
  const needs = literals.map((literal) => solver.not(literal)).filter((it) => it.op === "items");
  const each = solver.and(
    limits.filter(({ most, to }) => !most && to === Infinity).map(({ value }) => solver.not(value)),
  );
  const repeats = solver.not(solver.unique);
  if (literals.includes(repeats)) {
    const item = solver.example(each);
    if (item === undefined) return undefined;
    const twice = solver.not(solver.items(solver.among([item]), 1));
    return arrayExample(solver, literals.map((literal) => literal === repeats ? twice : literal));
  }
  const tooMany = (need: Atom<"items">) =>
    limits.some(({ value, from, to, most }) =>
      (value === TRUE || value === need.value) && from <= need.from && to >= need.to &&
      most <= need.most
    );
  if (needs.some(tooMany)) return undefined;
  if (isUniform(literals)) {
    const count = Math.max(...needs.map(({ most }) => most + 1));
    return uniformItems(solver, each, count, literals.includes(solver.unique));
  }
  // Where places do not matter, an item that is needed may as well come first.
  const need = [...limits, ...needs].every(isEverywhere) && needs.find((it) => it.value !== TRUE);
  const first = need ? solver.not(solver.items(need.value, 0, 0, 1)) : TRUE;
  const { demand, rest } = firstItem(solver, solver.and([view, first]));
  for (const tried: Value[] = [];;) {
    const item = solver.example(solver.and([demand, solver.not(solver.among(tried))]));
    if (item === undefined) return undefined;
    const others = solver.example(rest(item), "array");
    if (others) return [item, ...others as Value[]];
    tried.push(item);
  }
}

function uniformItems(solver: Solver, each: Formula, count: number, areUnique: boolean) {
  spend(count / 4, "size");
  if (!areUnique) {
    const item = solver.example(each);
    return item === undefined ? undefined : Array<Value>(count).fill(item);
  }
  // Without the items that are ruled out, it is the same question at every place of the array.
  const isList = (part: Formula) => part.op === "not" && part.part.op === "among";
  const parts = partsOf("and", each);
  const ruledOut = new Set(
    parts.filter(isList).flatMap((part) => [...solver.listed(solver.not(part))!.keys()]),
  );
  const items: Value[] = [];
  for (const item of solver.examples(solver.and(parts.filter((part) => !isList(part))))) {
    spend(1, "size");
    if (!ruledOut.has(keyOf(item)) && items.push(item) === count) return items;
  }
}

const isEverywhere = ({ from, to }: Atom<"items">) => from === 0 && to === Infinity;

/** Whether they only limit the length, and ask the same of every item. */
function isUniform(literals: Formula[]): boolean {
  return literals.every((literal) => {
    const atom = literal.op === "not" ? literal.part : literal;
    if (atom.op !== "items") return literal.op === "unique";
    return isEverywhere(atom) && (atom.value === TRUE || (atom === literal && !atom.most));
  });
}
