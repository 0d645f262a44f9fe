/** Matches the text of a value that fits a formula. */
import { PYTHON_WORDS } from "../../chat/call_formats.ts";
import { type NextItem, nextItem } from "./arrays.ts";
import type { Formula } from "./formula.ts";
import { JsonString } from "./json_string.ts";
import type { Language } from "./language.ts";
import { Layouts } from "./layout.ts";
import { chain, either, END, Later, literal, type Matcher, plainText } from "./matcher.ts";
import { Properties } from "./properties.ts";
import type { Solver } from "./solver.ts";
import type { Kind, Value } from "./values.ts";

/** All the whitespace that a value may have is one space after each of these. */
const [COMMA, COLON] = [",", ":"].map((mark) => literal(mark, either(literal(" "), END)));

/** How a value is written where that is not JSON. Its formula must allow only what can be. */
export interface Syntax {
  /** A string has no escapes, and stands between two of these. */
  quote?: string;
  /** Python's words and single quotes may stand for JSON's. */
  python?: true;
  items?: Syntax;
  object?: ObjectSyntax;
}

export interface ObjectSyntax {
  /** Otherwise keys are strings, as its values are. */
  bareKeys?: true;
  open: Matcher;
  separator: Matcher;
  close: Matcher;
  beforeKey: Matcher;
  afterKey: Matcher;
  value: Syntax;
  afterValue: Matcher;
}

const JSON_OBJECT: ObjectSyntax = {
  open: literal("{"),
  separator: COMMA,
  close: literal("}"),
  beforeKey: END,
  afterKey: COLON,
  value: {},
  afterValue: END,
};

/** JSON, but for bare keys and another quote, at every depth. */
export function quotedWith(quote: string): Syntax {
  const syntax: Syntax = { quote };
  return Object.assign(syntax, {
    items: syntax,
    object: { ...JSON_OBJECT, bareKeys: true, value: syntax },
  });
}

/** `a=1, b="x"`, with Python's literals or JSON's. */
export function keywordArguments(): Syntax {
  const value: Syntax = { python: true };
  Object.assign(value, { items: value, object: { ...JSON_OBJECT, value } });
  const bare = { open: END, close: END, afterKey: literal("="), bareKeys: true } as const;
  return { object: { ...JSON_OBJECT, ...bare, value } };
}

type Then<T = Value> = (value: T) => Matcher;
/** A list that its longer copies share. The last entry is first. */
type List<T> = { last: T; earlier: List<T> } | undefined;

export class JsonValues {
  readonly #layouts: Layouts;
  readonly #kinds: Map<Formula, Kind[]>;
  readonly #objects: Map<Formula, Properties>;
  readonly #items: Map<Formula, NextItem>;

  constructor(private readonly solver: Solver, shownKeys?: string[]) {
    this.#layouts = new Layouts(solver, shownKeys);
    [this.#kinds, this.#objects, this.#items] = [solver.memo(), solver.memo(), solver.memo()];
  }

  /** Undefined if no value fits. */
  matcher(formula: Formula, syntax: Syntax = {}): Matcher | undefined {
    return this.solver.isPossible(formula) ? this.#value(formula, syntax, () => END) : undefined;
  }

  #value(formula: Formula, syntax: Syntax, then: Then): Matcher {
    this.solver.trim();
    const kinds = this.#kinds.getOrInsertComputed(formula, () => this.#layouts.kinds(formula));
    return kinds.map((kind) => this.#ofKind(formula, kind, syntax, then))
      .reduce((a, b) => either(a, b)!);
  }

  #ofKind(formula: Formula, kind: Kind, syntax: Syntax, then: Then): Matcher {
    const { solver } = this;
    switch (kind) {
      case "null":
      case "boolean":
        return (kind === "null" ? [null] : [true, false]).filter((v) => solver.holds(formula, v))
          .flatMap((value) =>
            [`${value}`, ...syntax.python ? [PYTHON_WORDS.get(`${value}`)!] : []]
              .map((word) => literal(word, new Later(() => then(value))))
          )
          .reduce((a, b) => either(a, b)!);
      case "number":
        return solver.numbers(formula).matcher(then);
      case "string": {
        const language = solver.language(formula);
        const { quote } = syntax;
        if (quote === undefined) return quoted(language, then, syntax);
        return literal(quote, plainText(language, (t) => literal(quote, new Later(() => then(t)))));
      }
      case "array": {
        const items = () => this.#array(solver.view(formula, kind), syntax.items ?? {}, then);
        return literal("[", new Later(items));
      }
      case "object": {
        const { object = JSON_OBJECT } = syntax;
        const start = () => Properties.of(solver, this.#layouts.of(formula));
        const members = () =>
          this.#object(this.#objects.getOrInsertComputed(formula, start), object, then);
        return chain(object.open, new Later(members));
      }
    }
  }

  #array(view: Formula, syntax: Syntax, then: Then, items?: List<Value>): Matcher {
    const { solver } = this;
    const { demand, rest } = this.#items.getOrInsertComputed(view, () => nextItem(solver, view));
    const item = () =>
      this.#value(
        demand,
        syntax,
        (last) => this.#array(rest(last), syntax, then, { last, earlier: items }),
      );
    return either(
      solver.holds(view, []) ? literal("]", new Later(() => then(toArray(items)))) : undefined,
      solver.isPossible(demand) ? chain(items ? COMMA : END, new Later(item)) : undefined,
    )!;
  }

  #object(
    properties: Properties,
    syntax: ObjectSyntax,
    then: Then,
    members?: List<[string, Value]>,
  ): Matcher {
    const afterKey = (key: string) => {
      const { demand, rest } = properties.next(key)!;
      const more = (value: Value) =>
        this.#object(rest(value), syntax, then, { last: [key, value], earlier: members });
      const afterValue = (value: Value) => chain(syntax.afterValue, new Later(() => more(value)));
      return chain(syntax.afterKey, new Later(() => this.#value(demand, syntax.value, afterValue)));
    };
    const { names, canEnd } = properties;
    const key = () =>
      chain(
        syntax.beforeKey,
        syntax.bareKeys ? plainText(names, afterKey) : quoted(names, afterKey, syntax.value),
      );
    const end = new Later(() => then(new Map(toArray(members))));
    return either(
      canEnd ? chain(syntax.close, end) : undefined,
      names.isEmpty ? undefined : chain(members ? syntax.separator : END, key()),
    )!;
  }
}

function quoted(language: Language, then: Then<string>, { python }: Syntax): Matcher {
  const between = (quote: string) =>
    literal(quote, new JsonString(language, then, quote.charCodeAt(0)));
  return either(between('"'), python && between("'"))!;
}

function toArray<T>(list: List<T>): T[] {
  const array = [];
  for (; list; list = list.earlier) array.push(list.last);
  return array.reverse();
}
