// A view is what a formula demands of one kind of value. It has only `and`, `or`, and that kind's
// atoms, which may be negated.
import { FALSE, type Formula, Formulas, partsOf, TRUE } from "./formula.ts";
import type { Language } from "./language.ts";
import { type Kind, kindOf, type Value } from "./values.ts";
import { spend } from "./work.ts";

export class Views extends Formulas {
  readonly #views = this.memo<Kind, Map<Formula, Formula>>();
  readonly #negations = this.memo<Formula, Formula>();
  readonly #languages = this.memo<Formula, Language>();
  readonly #lists = this.memo<Formula, Map<string, Value> | undefined>();

  view(formula: Formula, kind: Kind): Formula {
    const known = this.#views.getOrInsertComputed(kind, () => new Map());
    return known.getOrInsertComputed(formula, () => this.#view(formula, kind));
  }

  /** The opposite of a view, as a view. */
  negate(view: Formula): Formula {
    if (view.op === "hole") return this.hole(this.not(view.value));
    if (view.op !== "and" && view.op !== "or") return this.not(view);
    return this.#negations.getOrInsertComputed(
      view,
      () => this[view.op === "and" ? "or" : "and"](view.parts.map((part) => this.negate(part))),
    );
  }

  /** A view with each of its atoms replaced. */
  rewrite(view: Formula, replace: (atom: Formula) => Formula): Formula {
    const known = new Map<Formula, Formula>();
    const visit = (each: Formula): Formula => {
      if (each.op === "not") return this.negate(replace(each.part));
      if (each.op !== "and" && each.op !== "or") return replace(each);
      return known.getOrInsertComputed(each, () => {
        spend(each.parts.length / 8, "conditions");
        const parts = each.parts.map(visit);
        const isSame = parts.every((part, at) => part === each.parts[at]);
        return isSame ? each : this[each.op as "and"](parts);
      });
    };
    return visit(view);
  }

  atoms(view: Formula): Formula[] {
    const atoms = new Set<Formula>();
    this.rewrite(view, (atom) => (atoms.add(atom), atom));
    return [...atoms];
  }

  /** The strings that fit. */
  language(formula: Formula): Language {
    const { languages } = this;
    const view = this.view(formula, "string");
    return this.#languages.getOrInsertComputed(view, () => {
      if (view.op === "text") return view.language;
      if (view.op === "not") return languages.not(this.language(view.part));
      const listed = this.listed(view);
      if (listed) return languages.words([...listed.values()] as string[]);
      const { op, parts } = view as Formula & { op: "and" | "or" };
      return languages[op](...parts.map((part) => this.language(part)));
    });
  }

  /** All the values that fit, by their keys, if `const`, `enum` or the type lists them. */
  listed(formula: Formula): Map<string, Value> | undefined {
    return this.#lists.getOrInsertComputed(formula, () => {
      if (formula.op === "among") return formula.values;
      if (formula.op === "lazy") return this.listed(formula.part);
      if (formula.op !== "and" && formula.op !== "or") return undefined;
      const lists = formula.parts.map((part) => this.listed(part));
      if (formula.op === "or") {
        return lists.every(Boolean) ? new Map(lists.flatMap((list) => [...list!])) : undefined;
      }
      const [shortest] = lists.filter((list) => !!list).sort((a, b) => a.size - b.size);
      return shortest && new Map([...shortest].filter(([, value]) => this.holds(formula, value)));
    });
  }

  /** For each branch of a `oneOf`, the view in which it fits and no other does. */
  alone(branches: Formula[], kind: Kind): Formula[] {
    const views = branches.map((branch) => this.view(branch, kind));
    // Most branches are told apart by a constant, and need no negation.
    const tags = views.map((view) => this.#tags(view, kind));
    const rivals = (at: number) =>
      views.filter((_, other) => other !== at && !areApart(tags[at], tags[other]));
    return views.map((view, at) => {
      if (view === FALSE) return FALSE;
      spend(views.length / 16, "conditions");
      return this.and([view, ...rivals(at).map((rival) => this.negate(rival))]);
    });
  }

  /** The view of one array or object. */
  exactly(value: Value[] | Map<string, Value>): Formula {
    const only = (each: Value) => this.among([each]);
    if (value instanceof Map) {
      const members = [...value].map(([name, each]) => this.has(name, only(each)));
      return this.and([...members, this.size(value.size)]);
    }
    const items = value.map((item, at) => this.not(this.items(only(item), 0, at, at + 1)));
    return this.and([...items, this.items(TRUE, value.length)]);
  }

  #view(formula: Formula, kind: Kind): Formula {
    spend(0.5, "conditions");
    switch (formula.op) {
      case "and": {
        // A set rules out each earlier item, and one list of them is far quicker.
        const parts = formula.parts.map((part) => this.view(part, kind));
        const lists = parts.map((it) =>
          it.op === "not" && it.part.op === "among" && it.part.values
        );
        if (lists.filter(Boolean).length < 2) return this.and(parts);
        const ruledOut = this.among(lists.flatMap((list) => list ? [...list.values()] : []));
        return this.and([...parts.filter((_, at) => !lists[at]), this.not(ruledOut)]);
      }
      case "or":
        return this.or(formula.parts.map((part) => this.view(part, kind)));
      case "one":
        return this.or(this.alone(formula.parts, kind));
      case "not":
        return this.negate(this.view(formula.part, kind));
      case "aside":
      case "lazy":
        return this.view(formula.part, kind);
      case "when":
        return formula.kind === kind ? this.view(formula.part, kind) : TRUE;
      case "style":
        return TRUE;
      case "type":
        return formula.kinds.includes(kind) ? TRUE : FALSE;
      case "among": {
        const values = [...formula.values.values()].filter((value) => kindOf(value) === kind);
        if (kind !== "array" && kind !== "object") return this.among(values);
        return this.or(values.map((value) => this.exactly(value as Value[])));
      }
      default:
        return formula;
    }
  }

  /** The listed values of a view, or of its properties. */
  #tags(view: Formula, kind: Kind): Tags {
    const tags: Tags = new Map();
    if (kind !== "object") {
      const listed = this.listed(view);
      return listed ? tags.set("", { listed, isRequired: true }) : tags;
    }
    const required = requiredNames(view);
    for (const part of partsOf("and", view)) {
      if (part.op !== "members" || typeof part.keys !== "string") continue;
      const listed = this.listed(part.value);
      if (listed) tags.set(part.keys, { listed, isRequired: required.has(part.keys) });
    }
    return tags;
  }
}

/** The properties that an object's view demands outright. */
export function requiredNames(view: Formula): Set<string> {
  const names = new Set<string>();
  for (const fact of partsOf("and", view)) {
    const keys = fact.op === "not" && fact.part.op === "members" && fact.part.keys;
    if (typeof keys === "string") names.add(keys);
  }
  return names;
}

type Tags = Map<string, { listed: Map<string, Value>; isRequired: boolean }>;

function areApart(tags: Tags, others: Tags): boolean {
  for (const [name, { listed, isRequired }] of tags) {
    const other = others.get(name);
    if (!other || !(isRequired || other.isRequired)) continue;
    spend(listed.size / 32, "conditions");
    if (listed.keys().every((key) => !other.listed.has(key))) return true;
  }
  return false;
}
