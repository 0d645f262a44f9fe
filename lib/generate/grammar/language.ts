// Regular languages with intersection and complement, by Brzozowski derivatives. They let several
// keywords hold at once, such as a pattern, a format and a length.
import { CharBase, type CharSet, type Concatenation, type Element, JS } from "refa";
import type { NoParent } from "refa";
import { plainSource } from "./pattern_source.ts";
import { alt, ANY_CHARACTER, type Expr, NEVER, oneOf, type Rules, seq } from "./rules.ts";

const MAX_STATES = 1000;
const MAX_WORK = 400_000;
const DIGITS = [..."0123456789"].map(oneOf);

/** The language cannot be made into a grammar, for the reason given. */
export class LanguageError extends Error {}

export interface Language {
  id: number;
  kind: "set" | "empty" | "cat" | "or" | "and" | "not" | "repeat" | "multiple";
  parts: Language[];
  /** Whether it holds the empty text. */
  nullable: boolean;
  sets: CharSet[];
  /** What may follow a character. */
  derive(character: number): Language;
}

type Branch = NoParent<Concatenation>;
/** Where an element of a pattern stands in the text, as far as `^` is concerned. */
type Place = "start" | "later" | "unknown";

/** Makes languages. Equal ones are the same object, which is what keeps an automaton finite. */
export class Languages {
  readonly #known = new Map<string, Language>();
  #work = 0;
  readonly none: Language = this.#make("or", "", [], false, () => this.none);
  readonly empty: Language = this.#make("empty", "", [], true, () => this.none);
  readonly character = this.set(ANY_CHARACTER);
  readonly all = this.repeat(this.character, 0, Infinity);

  set(set: CharSet): Language {
    const derive = (character: number) => set.has(character) ? this.empty : this.none;
    return this.#make("set", set.toString(), [], false, derive, [set]);
  }

  text(text: string): Language {
    return this.cat(...[...text].map((character) => this.set(oneOf(character))));
  }

  cat(...parts: Language[]): Language {
    return parts.reduceRight((tail, head) => {
      if (head === this.none || tail === this.none) return this.none;
      if (head === this.empty || tail === this.empty) return head === this.empty ? tail : head;
      if (head.kind === "cat") return this.cat(...head.parts, tail);
      return this.#make(
        "cat",
        "",
        [head, tail],
        head.nullable && tail.nullable,
        (c) => this.or(this.cat(head.derive(c), tail), head.nullable ? tail.derive(c) : this.none),
      );
    }, this.empty);
  }

  or(...options: Language[]): Language {
    const parts = flatten("or", options);
    if (parts.includes(this.all)) return this.all;
    if (parts.length < 2) return parts[0] ?? this.none;
    const derive = (c: number) => this.or(...parts.map((part) => part.derive(c)));
    return this.#make("or", "", parts, parts.some((part) => part.nullable), derive);
  }

  and(...demands: Language[]): Language {
    const parts = flatten("and", demands).filter((part) => part !== this.all);
    if (parts.includes(this.none)) return this.none;
    if (parts.length < 2) return parts[0] ?? this.all;
    const derive = (c: number) => this.and(...parts.map((part) => part.derive(c)));
    return this.#make("and", "", parts, parts.every((part) => part.nullable), derive);
  }

  not(part: Language): Language {
    if (part === this.all || part === this.none) return part === this.all ? this.none : this.all;
    return this.#make("not", "", [part], !part.nullable, (c) => this.not(part.derive(c)));
  }

  repeat(part: Language, min: number, max: number): Language {
    if (min > max || max === 0) return min > max ? this.none : this.empty;
    const derive = (c: number) =>
      this.cat(part.derive(c), this.repeat(part, Math.max(0, min - 1), max - 1));
    return this.#make("repeat", `${min},${max}`, [part], min === 0 || part.nullable, derive);
  }

  /** Strings of digits whose value `divisor` divides. */
  multiples(divisor: number, remainder = 0): Language {
    const derive = (c: number) =>
      c < 48 || c > 57 ? this.none : this.multiples(divisor, (remainder * 10 + c - 48) % divisor);
    return this.#make("multiple", `${divisor},${remainder}`, [], !remainder, derive, DIGITS);
  }

  /** The texts in which an ECMAScript regular expression finds a match. */
  pattern(pattern: string): Language {
    let branches: Branch[];
    try {
      // Python and Rust set the flag for any letter case inside the pattern.
      const [source, flags] = pattern.startsWith("(?i)")
        ? [pattern.slice(4), "iu"]
        : [pattern, "u"];
      branches = JS.Parser.fromLiteral({ source: plainSource(source), flags })
        .parse({ backreferences: "throw", maxBackreferenceWords: 0, simplify: false })
        .expression.alternatives;
    } catch (error) {
      throw new LanguageError((error as Error).message);
    }
    return this.or(
      this.#branches(branches, this.all, "start"),
      this.cat(this.character, this.all, this.#branches(branches, this.all, "later")),
    );
  }

  has(language: Language, text: string): boolean {
    return [...text].reduce((state, c) => state.derive(c.codePointAt(0)!), language).nullable;
  }

  /** A rule for each state of the language's automaton. `spell` says how characters are written. */
  toRules(language: Language, rules: Rules, spell: (set: CharSet) => Expr): Expr {
    const reached = new Set([language]);
    for (const { parts } of reached) for (const part of parts) reached.add(part);
    const classes = new CharBase([ANY_CHARACTER, ...[...reached].flatMap(({ sets }) => sets)]).sets
      .filter((set) => set.isSubsetOf(ANY_CHARACTER));
    const moves = new Map<Language, Map<Language, CharSet[]>>();
    const states = new Set([language]);
    for (const state of states) {
      if (states.size > MAX_STATES) throw new LanguageError(`it needs over ${MAX_STATES} states`);
      const targets = Map.groupBy(classes, (set) => state.derive(set.ranges[0].min));
      targets.delete(this.none);
      moves.set(state, targets);
      for (const target of targets.keys()) states.add(target);
    }
    const ruleOf = (state: Language): Expr =>
      state === this.none ? NEVER : rules.define(`state ${spell.name} ${state.id}`, () =>
        alt(
          ...[...moves.get(state)!].map(([target, sets]) =>
            seq(spell(oneOf("").union(...sets)), ruleOf(target))
          ),
          state.nullable ? "" : NEVER,
        ));
    return ruleOf(language);
  }

  /** Built from the right, so that a lookahead can be intersected with all that follows it. */
  #branches(branches: Branch[], rest: Language, place: Place): Language {
    return this.or(...branches.map(({ elements }) => {
      const firstConsumer = elements.findIndex(({ type }) => type !== "Assertion");
      return elements.reduceRight((after, element, index) => {
        const moved = place === "start" && firstConsumer >= 0 && index > firstConsumer;
        return this.#element(element, after, moved ? "unknown" : place);
      }, rest);
    }));
  }

  #element(element: NoParent<Element>, rest: Language, place: Place): Language {
    this.#spend(1);
    if (element.type === "CharacterClass") return this.cat(this.set(element.characters), rest);
    if (element.type === "Unknown") throw new LanguageError("it has a backreference");
    const { alternatives } = element;
    if (element.type === "Alternation") return this.#branches(alternatives, rest, place);
    if (element.type === "Quantifier") {
      const { min, max } = element;
      if (max === 1) {
        return this.or(this.#branches(alternatives, rest, place), min ? this.none : rest);
      }
      if (hasAssertion(alternatives)) throw new LanguageError("it repeats an assertion");
      return this.cat(this.repeat(this.#branches(alternatives, this.empty, place), min, max), rest);
    }
    if (element.kind === "ahead") {
      const ahead = this.#branches(alternatives, this.all, place);
      return this.and(rest, element.negate ? this.not(ahead) : ahead);
    }
    // The parser gives ^ as "no character behind".
    const [only, ...others] = alternatives.flatMap(({ elements }) => elements);
    const isCaret = element.negate && !others.length && only?.type === "CharacterClass" &&
      only.characters.isAll;
    if (!isCaret || place === "unknown") {
      throw new LanguageError("it has a lookbehind, a word boundary or a ^ in the middle");
    }
    return place === "start" ? rest : this.none;
  }

  #make(
    kind: Language["kind"],
    detail: string,
    parts: Language[],
    nullable: boolean,
    derive: Language["derive"],
    sets: CharSet[] = [],
  ): Language {
    this.#spend(1 + parts.length / 4);
    const key = `${kind} ${detail} ${parts.map(({ id }) => id)}`;
    if (!this.#known.has(key)) {
      const derived: Record<number, Language> = {};
      const memoized = (character: number) => derived[character] ??= derive(character);
      this.#known.set(key, { id: this.#known.size, kind, parts, nullable, sets, derive: memoized });
    }
    return this.#known.get(key)!;
  }

  #spend(work: number): void {
    if ((this.#work += work) > MAX_WORK) throw new LanguageError("it takes too long to compile");
  }
}

function flatten(kind: "or" | "and", languages: Language[]): Language[] {
  const parts = new Set(languages.flatMap((each) => each.kind === kind ? each.parts : [each]));
  return [...parts].sort((a, b) => a.id - b.id);
}

function hasAssertion(branches: Branch[]): boolean {
  return branches.some(({ elements }) =>
    elements.some((element) =>
      element.type === "Assertion" ||
      ("alternatives" in element && hasAssertion(element.alternatives))
    )
  );
}
