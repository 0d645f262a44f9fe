// An ECMAScript regular expression as a language. Each state carries what it must know of the text
// before it, so lookbehinds and backreferences are exact.
import { type CharSet, JS } from "refa";
import { ANY_CHARACTER, range } from "./characters.ts";
import type { Language, Languages } from "./language.ts";
import { plainSource } from "./pattern_source.ts";
import { spend } from "./work.ts";

type Branch = JS.Parser["ast"]["pattern"]["alternatives"][number];
type Element = Branch["elements"][number];
type Of<Type> = Extract<Element, { type: Type }>;

const WORD = range(48, 57).union(range(65, 90), range(95), range(97, 122));

/** The pattern cannot be read, or has no language here, for the reason given. */
export class PatternError extends Error {}

interface Past {
  isAtStart: boolean;
  /** For each lookbehind, what has become of the texts that end in a match of it. */
  behind: Language[];
  /** For each group that is referred to. */
  captures: { text: string; isOpen: boolean }[];
  /** The repeats whose current round has read nothing yet. Such a round may not end. */
  idle: number[];
}

/** All of a pattern from some place on. */
interface Rest {
  shortest: number;
  after(past: Past): Language;
}

/** The texts in which the pattern finds a match. */
export function patternLanguage(languages: Languages, pattern: string): Language {
  // Python and Rust set the flag for any letter case inside the pattern.
  const ignoreCase = pattern.startsWith("(?i)");
  let branches: Branch[];
  try {
    const source = plainSource(pattern.slice(ignoreCase ? 4 : 0));
    branches = JS.Parser.fromLiteral({ source, flags: "u" }).ast.pattern.alternatives;
  } catch (error) {
    throw new PatternError((error as Error).message);
  }
  spend(pattern.length, "text");
  return new Search(languages, branches, ignoreCase, languages.all).language;
}

class Search {
  readonly language: Language;
  readonly #behind = new Map<Element | "word", Language>();
  readonly #groups: Element[] = [];
  readonly #sets = new Map<Element, CharSet>();
  readonly #shortest = new Map<Element, number>();

  /** `end` is what may follow a match. */
  constructor(
    private readonly languages: Languages,
    branches: Branch[],
    private readonly ignoreCase: boolean,
    private readonly end: Language,
  ) {
    for (const branch of branches) this.#survey(branch.elements);
    const match = this.#branches(branches, { shortest: 0, after: () => end });
    const anywhere: Rest = this.#fork(match.shortest, (past) => [match, skip].map(at(past)));
    const skip = this.#read(ANY_CHARACTER, anywhere);
    this.language = (isAnchored(branches) ? match : anywhere).after({
      isAtStart: true,
      behind: [...this.#behind.values()],
      captures: this.#groups.map(() => ({ text: "", isOpen: false })),
      idle: [],
    });
  }

  /** Finds what a state must remember, and refuses what it cannot. */
  #survey(elements: Element[]): void {
    const { languages, ignoreCase } = this;
    const isBehind = this.end === languages.empty;
    for (const element of elements) {
      if (element.type === "Quantifier") this.#survey([element.element]);
      else if (element.type === "Backreference") {
        const [group, ...namesakes] = [element.resolved].flat();
        const look = lookaroundOf(group);
        if (isBehind || ignoreCase || namesakes.length || (look && !contains(look, element))) {
          throw new PatternError("a backreference crosses a lookaround, or ignores letter case");
        }
        if (!this.#groups.includes(group)) this.#groups.push(group);
      } else if (element.type === "Assertion" && element.kind === "lookbehind") {
        const search = new Search(languages, element.alternatives, ignoreCase, languages.empty);
        this.#behind.set(element, search.language);
      } else if (element.type === "Assertion" && element.kind !== "start" && isBehind) {
        throw new PatternError("a lookbehind holds a lookahead, $ or \\b");
      } else if (element.type === "Assertion" && element.kind === "word") {
        this.#behind.set("word", languages.cat(languages.all, languages.set(WORD)));
      } else if ("modifiers" in element && element.modifiers) {
        throw new PatternError("a group sets flags");
      } else if ("alternatives" in element) {
        for (const branch of element.alternatives) this.#survey(branch.elements);
      }
    }
  }

  #branches(branches: Branch[], rest: Rest): Rest {
    const ways = branches.map(({ elements }) =>
      elements.reduceRight((after, element) => this.#element(element, after), rest)
    );
    return this.#fork(Math.min(...ways.map((way) => way.shortest)), (past) => ways.map(at(past)));
  }

  #element(element: Element, rest: Rest): Rest {
    spend(1, "text");
    const { shortest } = rest;
    switch (element.type) {
      case "Quantifier":
        return this.#rounds(element, 0, rest);
      case "Assertion":
        return { shortest, after: this.#assertion(element, rest) };
      case "Group":
      case "CapturingGroup": {
        const index = this.#groups.indexOf(element);
        if (index < 0) return this.#branches(element.alternatives, rest);
        const mark = (isOpen: boolean, then: Rest): Rest => ({
          shortest: then.shortest,
          after(past) {
            const text = isOpen ? "" : past.captures[index].text;
            return then.after({ ...past, captures: past.captures.with(index, { text, isOpen }) });
          },
        });
        return mark(true, this.#branches(element.alternatives, mark(false, rest)));
      }
      case "Backreference":
        return this.#fork(shortest, (past) => {
          const { text, isOpen } = past.captures[this.#groups.indexOf(element.resolved as Element)];
          const again = [...isOpen ? "" : text]
            .reduceRight((after, c) => this.#read(c.codePointAt(0)!, after), rest);
          return [again.after(past)];
        });
      default: {
        const flags = { unicode: true, ignoreCase: this.ignoreCase };
        const parse = () => JS.parseCharSet(element as Of<"Character">, flags);
        return this.#read(this.#sets.getOrInsertComputed(element, parse), rest);
      }
    }
  }

  #assertion(element: Of<"Assertion">, rest: Rest): Rest["after"] {
    const { languages } = this;
    const { none, empty, all } = languages;
    const matched = (key: Element | "word", past: Past) =>
      past.behind[[...this.#behind.keys()].indexOf(key)].nullable;
    const ahead = (language: Language, negate: boolean, past: Past) =>
      languages.and(rest.after(past), negate ? languages.not(language) : language);
    switch (element.kind) {
      case "start":
        return (past) => past.isAtStart ? rest.after(past) : none;
      case "end":
        return (past) => rest.after(past).nullable ? empty : none;
      case "lookbehind":
        return (past) => matched(element, past) !== element.negate ? rest.after(past) : none;
      case "word": {
        const word = languages.cat(languages.set(WORD), all);
        return (past) => ahead(word, matched("word", past) !== element.negate, past);
      }
      case "lookahead": {
        const match = this.#branches(element.alternatives, { shortest: 0, after: () => all });
        return (past) => ahead(match.after(past), element.negate, past);
      }
    }
  }

  /** A repeat that has had `done` rounds. Later ones are built when a text reaches them. */
  #rounds(repeat: Of<"Quantifier">, done: number, rest: Rest): Rest {
    const { element, min, max, start } = repeat;
    if (done === max) return rest;
    const { none } = this.languages;
    const each = this.#shortest.getOrInsertComputed(
      element,
      () => this.#element(element, { shortest: 0, after: () => none }).shortest,
    );
    const isOptional = done >= min;
    let round: Rest | undefined, later: Rest | undefined;
    const ended: Rest = {
      shortest: Math.max(0, min - done - 1) * each + rest.shortest,
      after: (past) => {
        if (isOptional && past.idle.includes(start)) return none;
        later ??= isOptional && max === Infinity ? self : this.#rounds(repeat, done + 1, rest);
        return later.after(past);
      },
    };
    const self: Rest = this.#fork(Math.max(0, min - done) * each + rest.shortest, (past) => [
      (round ??= this.#element(element, ended)).after({
        ...past,
        captures: past.captures.map((capture, index) =>
          contains(element, this.#groups[index]) ? { text: "", isOpen: false } : capture
        ),
        idle: isOptional ? [...past.idle, start] : past.idle,
      }),
      isOptional ? rest.after(past) : none,
    ]);
    return self;
  }

  #fork(shortest: number, ways: (past: Past) => Language[]): Rest {
    const known = new Map<string, Language>();
    return {
      shortest,
      after: (past) => {
        spend(1, "text");
        const key = `${past.isAtStart} ${past.idle} ${keyOf(past)}`;
        return known.getOrInsertComputed(key, () => this.languages.or(...ways(past)));
      },
    };
  }

  #read(set: CharSet | number, rest: Rest): Rest {
    const { languages } = this;
    const [id, shortest] = [languages.newId(), rest.shortest + 1];
    const derive = ({ behind, captures }: Past, c: number) =>
      !(typeof set === "number" ? set === c : set.has(c)) ? languages.none : rest.after({
        isAtStart: false,
        behind: behind.map((each) => each.derive(c)),
        captures: captures.map(({ text, isOpen }) => (
          { text: isOpen ? text + String.fromCodePoint(c) : text, isOpen }
        )),
        idle: [],
      });
    const single = typeof set !== "number" && set.size === 1 ? set.ranges[0].min : set;
    return {
      shortest,
      after: (past) =>
        languages.define(`read ${id} ${keyOf(past)}`, () => ({
          nullable: false,
          shortest,
          leading: () => [single, ...past.behind.flatMap((each) => each.leading)],
          derive: (c) => derive(past, c),
        })),
    };
  }
}

const at = (past: Past) => (rest: Rest) => rest.after(past);

function keyOf({ behind, captures }: Past): string {
  const key = `${behind.map(({ id }) => id)}${captures.length ? JSON.stringify(captures) : ""}`;
  spend(key.length / 64, "text");
  return key;
}

function contains(outer: Element, inner: Element): boolean {
  return outer.start <= inner.start && inner.end <= outer.end;
}

function lookaroundOf({ parent }: Element | Branch): Element | undefined {
  if (parent.type === "Assertion") return parent;
  return parent.type === "Pattern" ? undefined : lookaroundOf(parent as Element | Branch);
}

function isAnchored(branches: Branch[]): boolean {
  return branches.every(({ elements: [first] }) =>
    first?.type === "Assertion"
      ? first.kind === "start"
      : first && "alternatives" in first && isAnchored(first.alternatives as Branch[])
  );
}
