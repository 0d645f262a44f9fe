// Of all valid values, which a model is offered: properties in their declared order, and mostly no
// others. That gives way wherever no value would be left.
import { FALSE, type Formula, partsOf, type Style, TRUE } from "./formula.ts";
import type { Solver } from "./solver.ts";
import { type Kind, kindOf, KINDS } from "./values.ts";
import { spend } from "./work.ts";

/** Past this many combinations of branches, a further union's branches share one order. */
const MAX_LAYOUTS = 64;

/** One way to write an object: a branch of each union that applies. */
export interface Layout {
  view: Formula;
  names: string[];
}

type Draft = { view: Formula; styles: Style[]; asides: Style[] };

export class Layouts {
  readonly #drafts: Map<Formula, Draft[]>;
  readonly #wishes: Map<string, number>;

  /**
   * An object gets only the keys that its schema declares or invites. Unless all that it declares
   * are required, it may also get `shownKeys`.
   */
  constructor(private readonly solver: Solver, private readonly shownKeys: string[] = []) {
    [this.#drafts, this.#wishes] = [solver.memo(), solver.memo()];
  }

  /** The kinds of value to offer. Who writes `properties` and no `type` does not want a number. */
  kinds(formula: Formula): Kind[] {
    const possible = KINDS.filter((kind) => this.solver.isPossible(formula, kind));
    const wanted = possible.filter((kind) => this.#wish(formula, kind) >= 0);
    return wanted.length ? wanted : possible;
  }

  /** Some of them may fit no object. */
  of(formula: Formula): Layout[] {
    const { solver } = this;
    const layouts = this.#draft(formula).map(({ view, styles, asides }) => {
      const all = [...styles, ...asides];
      const names = [
        ...new Set([...all.flatMap((s) => s.names ?? []), ...all.flatMap((s) => s.required)]),
      ];
      if (!styles.some((style) => style.names)) return { view, names };
      const required = new Set(styles.flatMap((style) => style.required));
      const isRecord = styles.every((style) => (style.names ?? []).every((n) => required.has(n)));
      const named = solver.among(isRecord ? names : [...new Set([...names, ...this.shownKeys])]);
      const asked = solver.or([named, ...all.map((style) => style.invited)]);
      const closed = solver.and([view, solver.members(solver.not(asked), FALSE)]);
      return { view: solver.isPossible(closed, "object") ? closed : view, names };
    });
    return [...Map.groupBy(layouts, ({ names }) => JSON.stringify(names)).values()]
      .map((alike) => ({ names: alike[0].names, view: solver.or(alike.map(({ view }) => view)) }));
  }

  #draft(formula: Formula): Draft[] {
    return this.#drafts.getOrInsertComputed(formula, () => {
      const { solver } = this;
      const view = solver.view(formula, "object");
      const plain: Draft[] = [{ view, styles: [], asides: [] }];
      if (view === FALSE) return [];
      switch (formula.op) {
        case "style":
          return [{ view, styles: [formula.style], asides: [] }];
        case "lazy":
          return this.#draft(formula.part);
        case "aside":
          return [{ view, styles: [], asides: stylesOf(this.#draft(formula.part)) }];
        case "among":
          return [...formula.values.values()].filter((value) => value instanceof Map).map(
            (value) => {
              const style = { names: [...value.keys()], required: [], invited: FALSE };
              return { view: solver.exactly(value), styles: [style], asides: [] };
            },
          );
        case "or":
        case "one": {
          const branches = formula.parts.map((part) => this.#draft(part));
          if (!stylesOf(branches.flat()).length) return plain;
          const alone = formula.op === "one" ? solver.alone(formula.parts, "object") : [];
          return branches.flatMap((drafts, at) =>
            drafts.map((draft) => ({ ...draft, view: solver.and([draft.view, alone[at] ?? TRUE]) }))
          );
        }
        case "and":
          return this.#combine(partsOf("and", formula));
        default:
          return plain;
      }
    });
  }

  #combine(parts: Formula[]): Draft[] {
    const { solver } = this;
    let ways: Draft[][] = [[]];
    for (const part of parts) {
      let drafts = this.#draft(part);
      if (ways.length > 1 && drafts.length > 1 && ways.length * drafts.length > MAX_LAYOUTS) {
        drafts = [{ view: solver.view(part, "object"), styles: [], asides: stylesOf(drafts) }];
      }
      spend(ways.length * drafts.length * (1 + parts.length / 64), "conditions");
      ways = ways.flatMap((way) => drafts.map((draft) => [...way, draft]));
    }
    return ways.map((way) => ({
      view: solver.and(way.map(({ view }) => view)),
      styles: [...new Set(way.flatMap(({ styles }) => styles))],
      asides: [...new Set(way.flatMap(({ asides }) => asides))],
    }));
  }

  /** 1 if the schema names this kind, -1 if it seems to mean another, and otherwise 0. */
  #wish(formula: Formula, kind: Kind): number {
    return this.#wishes.getOrInsertComputed(`${kind}${formula.id}`, () => {
      if (formula.op === "type") return 1;
      if (formula.op === "among") return +formula.values.values().some((v) => kindOf(v) === kind);
      if (formula.op === "style") return (formula.style.implied ?? kind) === kind ? 0 : -1;
      if (formula.op === "lazy") return this.#wish(formula.part, kind);
      if (!("parts" in formula)) return 0;
      const wishes = formula.parts.filter((part) => this.solver.view(part, kind) !== FALSE)
        .map((part) => this.#wish(part, kind));
      if (wishes.includes(1)) return 1;
      return (formula.op === "and" ? wishes.includes(-1) : !wishes.includes(0)) ? -1 : 0;
    });
  }
}

function stylesOf(drafts: Draft[]): Style[] {
  return [...new Set(drafts.flatMap(({ styles, asides }) => [...styles, ...asides]))];
}
