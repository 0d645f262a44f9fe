// Sets of texts, by Brzozowski derivatives. They let a pattern, a format and a length hold at once,
// and only the states that a text reaches are ever built.
import type { CharSet } from "refa";
import { ANY_CHARACTER } from "./characters.ts";
import { patternLanguage } from "./pattern.ts";
import { refuse, spend } from "./work.ts";

/** For all the texts of one grammar. Each takes about half a kilobyte. */
const MAX_STATES = 300_000;
const GLANCE_STATES = 8;

export interface Definition {
  /** Whether it holds the empty text. */
  nullable: boolean;
  /** A guess at the length of its shortest text, which steers the search for one. */
  shortest: number;
  /** The sets and single characters by which `derive` tells characters apart. */
  leading(): (CharSet | number)[];
  derive(character: number): Language;
  kind?: "or" | "and";
  parts?: Language[];
  /** One of its texts, if that is known without a search. */
  word?: string;
}

/** A run of characters that a language does not tell from `like`. */
type Run = { min: number; max: number; like: number };

export class Language {
  readonly nullable: boolean;
  readonly shortest: number;
  readonly kind: Definition["kind"];
  readonly parts: Language[];
  readonly #definition: Definition;
  #derived?: Map<number, Language>;
  #leading?: (CharSet | number)[];
  #runs?: Run[];
  #wasGlancedAt = false;
  /** How one of its texts begins, and what holds the rest. Null if it has none. */
  #way?: [start: string, rest?: Language] | null;

  constructor(readonly id: number, definition: Definition, private readonly home: Languages) {
    spend(2, "text");
    const { nullable, shortest, kind, parts = [], word } = this.#definition = definition;
    [this.nullable, this.shortest, this.kind, this.parts] = [nullable, shortest, kind, parts];
    if (nullable || word !== undefined) this.#way = [nullable ? "" : word!];
  }

  /** What may follow a character. */
  derive(character: number): Language {
    let derived = this.#derived?.get(character);
    if (!derived) {
      spend(0.5 + this.parts.length / 8, "text");
      (this.#derived ??= new Map()).set(character, derived = this.#definition.derive(character));
    }
    return derived;
  }

  get leading(): (CharSet | number)[] {
    return this.#leading ??= [...new Set(this.#definition.leading())];
  }

  has(text: string): boolean {
    let state = this as Language;
    for (const character of text) state = state.derive(character.codePointAt(0)!);
    return state.nullable;
  }

  get isEmpty(): boolean {
    if (this.#way === undefined) {
      if (this.kind === "or") {
        const part = this.parts.find((each) => !each.isEmpty);
        // The part's own way may lead through here, and then has set this one.
        this.#way ??= part ? ["", part] : null;
      } else if (this.#hasEmptyDemand) this.#way = null;
      else this.#search();
    }
    return !this.#way;
  }

  example(): string | undefined {
    if (this.isEmpty) return undefined;
    let text = "";
    for (let at = this as Language | undefined; at; at = at.#way![1]) text += at.#way![0];
    return text;
  }

  /** Whether one of its texts begins with a character of this range. */
  canStart(min: number, max = min): boolean {
    if (min === max) return !this.derive(min).isEmpty;
    return this.#classes.some((run) =>
      run.min <= max && run.max >= min && !this.derive(run.like).isEmpty
    );
  }

  get #classes(): Run[] {
    return this.#runs ??= this.home.runsOf(this.leading);
  }

  /** A short look at each part saves searching a dead pattern again for every length. */
  get #hasEmptyDemand(): boolean {
    return this.kind === "and" && this.parts.some((part) => {
      if (part.#way === undefined && !part.#wasGlancedAt) part.#search(GLANCE_STATES);
      part.#wasGlancedAt = true;
      return part.#way === null;
    });
  }

  /** Best first. Distance counts too, or a backreference could lead it on for ever. */
  #search(maxStates = Infinity): void {
    const reached = new Map<Language, [Language, number] | undefined>([[this, undefined]]);
    const queue = [{ state: this as Language, depth: 0, cost: 0 }];
    while (queue.length) {
      if (reached.size > maxStates) return;
      const { state, depth } = queue.pop()!;
      spend(1 + state.#classes.length / 16, "text");
      for (const { min, like } of state.#classes) {
        if (min !== like) continue;
        const next = state.derive(like);
        if (reached.has(next) || next.#way === null || next.#hasEmptyDemand) continue;
        reached.set(next, [state, like]);
        if (next.#way) {
          for (let at = next, from; (from = reached.get(at)); at = from[0]) {
            from[0].#way ??= [String.fromCodePoint(from[1]), at];
          }
          return;
        }
        const cost = depth + 2 * next.shortest;
        const place = queue.findLastIndex((each) => each.cost > cost) + 1;
        spend((queue.length - place) / 64, "text");
        queue.splice(place, 0, { state: next, depth: depth + 1, cost });
      }
    }
    for (const state of reached.keys()) state.#way = null;
  }
}

/** Makes languages. Equal ones are the same object, which is what keeps an automaton finite. */
export class Languages {
  readonly #known = new Map<string, Language>();
  readonly #setIds = new Map<CharSet, number>();
  readonly #runs = new Map<string, Run[]>();
  #lastId = 0;
  readonly none: Language = this.#join("or", []);
  readonly empty: Language = this.define("empty", () => ({
    nullable: true,
    shortest: 0,
    leading: () => [],
    derive: () => this.none,
  }));
  readonly character = this.set(ANY_CHARACTER);
  readonly all = this.repeat(this.character, 0, Infinity);

  define(key: string, definition: () => Definition): Language {
    let language = this.#known.get(key);
    if (!language) this.#known.set(key, language = new Language(this.newId(), definition(), this));
    return language;
  }

  newId(): number {
    if (this.#lastId >= MAX_STATES) refuse("text");
    return ++this.#lastId;
  }

  set(set: CharSet): Language {
    return this.define(`set ${set}`, () => ({
      nullable: false,
      shortest: 1,
      leading: () => [set],
      derive: (c) => set.has(c) ? this.empty : this.none,
    }));
  }

  text(text: string): Language {
    return this.words([text]);
  }

  words(words: string[]): Language {
    const key = JSON.stringify([...new Set(words)].sort());
    spend(words.length / 8, "text");
    return this.#known.getOrInsertComputed(key, () => this.wordsThat(words, () => true));
  }

  /** Those of the words that pass `test`, which is asked no sooner than it must be. */
  wordsThat(words: string[], test: (word: string) => boolean): Language {
    const from = (alike: string[], at: number): Language => {
      spend(alike.length / 8, "text");
      const word = alike.find(test);
      if (word === undefined) return this.none;
      let groups: Map<number, string[]> | undefined;
      const byNext = () =>
        groups ??= Map.groupBy(alike.filter((w) => w.length > at), (w) => w.codePointAt(at)!);
      return new Language(this.newId(), {
        nullable: alike.some((each) => each.length === at && test(each)),
        shortest: word.length - at,
        word: word.slice(at),
        leading: () => [...byNext().keys()],
        derive: (c) => from(byNext().get(c) ?? [], at + (c > 0xffff ? 2 : 1)),
      }, this);
    };
    return from(words.filter((word) => word.isWellFormed()), 0);
  }

  /** The texts in which an ECMAScript regular expression finds a match. */
  pattern(pattern: string): Language {
    return this.#known.getOrInsertComputed(`/${pattern}`, () => patternLanguage(this, pattern));
  }

  cat(head: Language, tail: Language): Language {
    if (head === this.none || tail === this.none) return this.none;
    if (head === this.empty || tail === this.empty) return head === this.empty ? tail : head;
    return this.define(`cat ${head.id} ${tail.id}`, () => ({
      nullable: head.nullable && tail.nullable,
      shortest: head.shortest + tail.shortest,
      leading: () => head.nullable ? [...head.leading, ...tail.leading] : head.leading,
      derive: (c) =>
        this.or(this.cat(head.derive(c), tail), head.nullable ? tail.derive(c) : this.none),
    }));
  }

  or(...options: Language[]): Language {
    const parts = flatten("or", options);
    if (parts.includes(this.all)) return this.all;
    return parts.length < 2 ? parts[0] ?? this.none : this.#join("or", parts);
  }

  and(...demands: Language[]): Language {
    if (demands.includes(this.none)) return this.none;
    const parts = flatten("and", demands).filter((part) => part !== this.all);
    return parts.length < 2 ? parts[0] ?? this.all : this.#join("and", parts);
  }

  not(part: Language): Language {
    if (part === this.all || part === this.none) return part === this.all ? this.none : this.all;
    return this.define(`not ${part.id}`, () => ({
      nullable: !part.nullable,
      shortest: Number(part.nullable),
      leading: () => part.leading,
      derive: (c) => this.not(part.derive(c)),
    }));
  }

  repeat(part: Language, min: number, max: number): Language {
    if (min > max || max === 0) return min > max ? this.none : this.empty;
    return this.define(`repeat ${part.id} ${min} ${max}`, () => ({
      nullable: min === 0 || part.nullable,
      shortest: min * part.shortest,
      leading: () => part.leading,
      derive: (c) => this.cat(part.derive(c), this.repeat(part, Math.max(0, min - 1), max - 1)),
    }));
  }

  /** Cuts the alphabet wherever one of the sets begins or ends. */
  runsOf(leading: (CharSet | number)[]): Run[] {
    const idOf = (set: CharSet) => this.#setIds.getOrInsert(set, this.#setIds.size);
    const key = leading.map((each) => typeof each === "number" ? each : `s${idOf(each)}`).join();
    return this.#runs.getOrInsertComputed(key, () => {
      const singles = new Set(leading.filter((each) => typeof each === "number"));
      const sets = [ANY_CHARACTER, ...leading.filter((each) => typeof each !== "number")];
      const edges = sets.flatMap(({ ranges }) => ranges.flatMap(({ min, max }) => [min, max + 1]));
      const cuts = [...new Set([...edges, ...[...singles].flatMap((c) => [c, c + 1])])]
        .sort((a, b) => a - b);
      spend(cuts.length * (1 + sets.length / 8), "text");
      const firsts = new Map<string, number>();
      return cuts.flatMap((min, at) => {
        if (!ANY_CHARACTER.has(min)) return [];
        const holders = sets.map((set) => Number(set.has(min))).join("");
        const like = singles.has(min) ? min : firsts.getOrInsert(holders, min);
        return [{ min, max: cuts[at + 1] - 1, like }];
      });
    });
  }

  #join(kind: "or" | "and", parts: Language[]): Language {
    spend(parts.length / 8, "text");
    const lengths = () => parts.map(({ shortest }) => shortest);
    return this.define(`${kind} ${parts.map(({ id }) => id)}`, () => ({
      kind,
      parts,
      nullable: kind === "or" ? parts.some((p) => p.nullable) : parts.every((p) => p.nullable),
      shortest: kind === "or" ? Math.min(...lengths()) : Math.max(...lengths()),
      leading: () => parts.flatMap((part) => part.leading),
      derive: (c) => this[kind](...parts.map((part) => part.derive(c))),
    }));
  }
}

function flatten(kind: "or" | "and", languages: Language[]): Language[] {
  const parts = new Set(languages.flatMap((each) => each.kind === kind ? each.parts : [each]));
  return [...parts].sort((a, b) => a.id - b.id);
}
