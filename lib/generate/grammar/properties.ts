/** An object that is being written: which name may come next, and what its value must fit. */
import { FALSE, type Formula, partsOf } from "./formula.ts";
import type { Language } from "./language.ts";
import type { Layout } from "./layout.ts";
import { afterName, nameClasses } from "./objects.ts";
import type { Solver } from "./solver.ts";
import type { Value } from "./values.ts";
import { requiredNames } from "./views.ts";

/** A layout that the properties so far fit. It has passed `at` of its names. */
type Progress = Layout & { id: number; at: number };

export interface NextProperty {
  demand: Formula;
  rest(value: Value): Properties;
}

export class Properties {
  readonly #next = new Map<string, NextProperty | undefined>();
  #names?: Language;
  #canEnd?: boolean;

  static of(solver: Solver, layouts: Layout[]): Properties {
    return new Properties(solver, layouts.map((it, id) => ({ ...it, id, at: 0 })), [], new Map());
  }

  /** `known` has the states of this object, so that another like it finds its work done. */
  private constructor(
    private readonly solver: Solver,
    private readonly layouts: Progress[],
    private readonly undeclared: string[],
    private readonly known: Map<string, Properties>,
  ) {}

  get canEnd(): boolean {
    return this.#canEnd ??= this.layouts.some(({ view }) => this.solver.holds(view, new Map()));
  }

  get names(): Language {
    if (this.#names) return this.#names;
    const { solver, solver: { languages } } = this;
    const [words, classes] = [new Set<string>(), [] as Language[]];
    for (const layout of this.layouts) {
      const { view, names, at } = layout;
      const required = requiredNames(view);
      const stop = names.findIndex((name, index) => index >= at && required.has(name));
      for (const name of names.slice(at, stop < 0 ? undefined : stop + 1)) words.add(name);
      if (stop >= 0 || view === FALSE) continue;
      const others = nameClasses(solver, solver.atoms(view), names);
      for (const name of others.named) words.add(name);
      for (const each of others.classes()) {
        const unused = languages.and(each, languages.not(languages.words(this.undeclared)));
        if (!unused.isEmpty && this.#step(layout, unused.example()!)) classes.push(unused);
      }
    }
    const listed = languages.wordsThat([...words], (name) => !!this.next(name));
    return this.#names = languages.or(listed, ...classes);
  }

  next(name: string): NextProperty | undefined {
    return this.#next.getOrInsertComputed(name, () => {
      const { solver, known } = this;
      const ways = this.layouts.flatMap((layout) => this.#step(layout, name) ?? []);
      if (!ways.length) return undefined;
      const isDeclared = ways.every(({ names }) => names.includes(name));
      const undeclared = isDeclared ? this.undeclared : [...this.undeclared, name];
      const rest = (value: Value) => {
        const layouts = ways.map((way) => ({ ...way, view: solver.fill(way.view, value) }))
          .filter(({ view }) => view !== FALSE);
        const key = JSON.stringify([layouts.map((it) => [it.id, it.at, it.view.id]), undeclared]);
        return known.getOrInsertComputed(
          key,
          () => new Properties(solver, layouts, undeclared, known),
        );
      };
      return { demand: solver.or(ways.map(({ demand }) => demand)), rest };
    });
  }

  #step({ view, names, id, at }: Progress, name: string) {
    const { solver } = this;
    const index = names.indexOf(name);
    if (index < 0 ? this.undeclared.includes(name) : index < at) return undefined;
    const passed = index < 0 ? names.length : index + 1;
    const holed = afterName(solver, view, name, names.slice(at, passed));
    if (holed === FALSE) return undefined;
    const gone = [...names.slice(0, passed), ...this.undeclared, ...index < 0 ? [name] : []];
    const onlyOnce = solver.members(solver.among(gone), FALSE);
    const rest = solver.or(partsOf("or", holed).map((way) => solver.and([way, onlyOnce])));
    const demand = solver.demand(rest, "object");
    return solver.isPossible(demand) ? { view: holed, names, id, at: passed, demand } : undefined;
  }
}
