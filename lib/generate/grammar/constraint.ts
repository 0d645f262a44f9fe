// Holds sampling to a grammar: a drawn token is tried, and tokens are masked only if it fails.
import { Buffer } from "node:buffer";
import { digest } from "../../base/files.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import { type ConstraintSource, Refusal } from "../protocol.ts";
import { END_TOKEN as END, SET_MARK_TOKEN } from "./ebnf.ts";
import { compileGrammar, type ReadyGrammar } from "./grammar_thread.ts";
import { afterByte, type OpenSet } from "./sets.ts";
import { sortVocabulary, type Vocabulary } from "./vocabulary.ts";
import type { Matcher } from "./xgrammar.ts";

const SPACE = 32;
/** A grammar that holds a thread counts as ten. */
const CACHED_GRAMMARS = 32;
/** After this many rejected draws, masking the whole vocabulary is cheaper than going on. */
const LAZY_DRAWS = 12;
/** A very ambiguous grammar would slow everyone. This is far more time than any other needs. */
const [FIRST_ALLOWANCE_MS, TOKEN_ALLOWANCE_MS] = [2000, 10];

export class ConstraintCompiler {
  readonly #grammars = new Map<string, ReadyGrammar>();
  readonly #compiling = new Map<string, Promise<unknown>>();
  #vocabulary?: Promise<Vocabulary>;

  constructor(private readonly tokenizer: Tokenizer) {}

  /** Independent matchers for one constraint. An abort stops its compiling. */
  async constrain(
    source: ConstraintSource,
    count: number,
    signal?: AbortSignal,
  ): Promise<Constraint[]> {
    const vocabulary = await (this.#vocabulary ??= sortVocabulary(this.tokenizer));
    const key = digest(source);
    // Another request's client may leave, and then this one compiles it.
    while (this.#compiling.has(key)) await this.#compiling.get(key)!.catch(() => {});
    let grammar = this.#grammars.get(key);
    if (!grammar) {
      const compiling = compileGrammar(source, signal);
      this.#compiling.set(key, compiling);
      try {
        grammar = await compiling;
      } finally {
        this.#compiling.delete(key);
      }
    }
    this.#keep(key, grammar);
    const matchers = await Promise.all(Array.from({ length: count }, () => grammar.matcher()));
    return matchers.map((matcher) => new Constraint(matcher, vocabulary, grammar.unenforced));
  }

  #keep(key: string, grammar: ReadyGrammar): void {
    this.#grammars.delete(key);
    this.#grammars.set(key, grammar);
    let weight = 0;
    for (const [older, each] of [...this.#grammars].reverse()) {
      weight += each.holdsThread ? 10 : 1;
      if (weight > CACHED_GRAMMARS && this.#grammars.delete(older)) each.dispose();
    }
  }
}

/** Keeps one sequence inside a grammar. */
export class Constraint {
  /** Whether the output is whole and nothing may follow it. */
  closed = false;
  #set?: OpenSet;
  #allowanceMs = FIRST_ALLOWANCE_MS;
  #deadlineMs = 0;
  #assumedBytes = 0;

  constructor(
    private readonly matcher: Matcher,
    private readonly vocabulary: Vocabulary,
    readonly unenforced: string[],
  ) {}

  /**
   * Draws until a token fits, and takes it. Each rejection masks every token that fails for the
   * same reason, so that a few draws are enough.
   */
  choose(logits: Float32Array, draw: () => number | undefined): number {
    const { spellings, sorted, stopIds } = this.vocabulary;
    this.#deadlineMs = performance.now() + this.#allowanceMs + TOKEN_ALLOWANCE_MS;
    for (let draws = 1;; draws++) {
      const token = draw();
      if (token === undefined) throw new Error("No token of the model continues the grammar");
      if (stopIds.includes(token) && this.#allows(END)) return token;
      const spelling = spellings[token];
      const taken = this.#take(spelling);
      if (spelling && taken === spelling.length && this.#keepsSetsUnique(spelling)) {
        this.closed = this.#allows(END) && !this.#allowsAnyByte();
        this.#allowanceMs = Math.min(FIRST_ALLOWANCE_MS, this.#timeLeftMs());
        return token;
      }
      logits[token] = -Infinity;
      if (taken) {
        const start = spelling.slice(0, taken);
        const [from, to] = [start, `${start}\u0100`].map((at) => this.#find(0, sorted.length, at));
        this.#mask(logits, start, from, to, false);
        this.matcher.rollBack(taken);
      }
      if (draws === 1 || draws === LAZY_DRAWS) this.#mask(logits, "", 0, sorted.length, draws > 1);
    }
  }

  /** A quick guess at what `choose` would give. It takes nothing. */
  peek(logits: Float32Array, draw: () => number | undefined): number | undefined {
    const { spellings, sorted, stopIds } = this.vocabulary;
    for (let draws = 1; draws <= LAZY_DRAWS; draws++) {
      const token = draw();
      if (token === undefined || (stopIds.includes(token) && this.#allows(END))) return token;
      const taken = this.#take(spellings[token]);
      this.#back(taken);
      if (taken && taken === spellings[token].length) return token;
      logits[token] = -Infinity;
      if (draws === 1) this.#mask(logits, "", 0, sorted.length, false);
    }
  }

  /** Moves over a guessed token if it fits, until `rewind`. */
  assume(token: number): boolean {
    const spelling = this.vocabulary.spellings[token];
    const taken = this.#take(spelling);
    const fits = taken > 0 && taken === spelling.length;
    if (fits) this.#assumedBytes += taken;
    else this.#back(taken);
    return fits;
  }

  rewind(): void {
    this.#back(this.#assumedBytes);
    this.#assumedBytes = 0;
  }

  /**
   * The text that must come next, if an optional space is taken. The library's own search for it
   * has no limit, and a small grammar can force gigabytes.
   */
  async forcedText(maxBytes: number): Promise<string> {
    const bytes = [];
    while (bytes.length < maxBytes) {
      const allowed = firstSetBits(await this.matcher.getNextTokenBitmask(), 3);
      const isForced = allowed.length === 1 || (allowed.length === 2 && allowed[0] === SPACE);
      if (!isForced || allowed[0] >= END || !this.matcher.acceptToken(allowed[0])) break;
      bytes.push(allowed[0]);
    }
    this.#back(bytes.length);
    return Buffer.from(bytes).toString();
  }

  /** Whether this is a whole output that the grammar allows. It moves the matcher on. */
  matches(text: string): boolean {
    const bytes = Buffer.from(text).toString("latin1");
    return this.#take(bytes) === bytes.length && this.#keepsSetsUnique(bytes) && this.#allows(END);
  }

  dispose(): void {
    this.matcher.dispose();
  }

  #take(bytes: string): number {
    let taken = 0;
    while (taken < bytes.length && this.matcher.acceptToken(bytes.charCodeAt(taken))) taken++;
    return taken;
  }

  /** For bytes that the matcher has just taken. If they do, they count as written. */
  #keepsSetsUnique(bytes: string): boolean {
    if (!this.#set && !bytes.includes("[")) return true;
    let set: OpenSet | undefined | null = this.#set;
    this.matcher.rollBack(bytes.length);
    for (const byte of bytes) {
      this.#take(byte);
      if (set) set = afterByte(set, byte);
      if (set === undefined && byte === "[" && this.#allows(SET_MARK_TOKEN)) {
        set = { items: [], current: "" };
      }
    }
    if (set !== null) this.#set = set;
    return set !== null;
  }

  #back(bytes: number): void {
    if (bytes) this.matcher.rollBack(bytes);
  }

  #allows(byte: number): boolean {
    const allowed = this.matcher.acceptToken(byte);
    if (allowed) this.matcher.rollBack(1);
    return allowed;
  }

  #allowsAnyByte(): boolean {
    for (let i = 0; i < END; i++) if (this.#allows((i + 32) % END)) return true;
    return false;
  }

  /** Masks, among the tokens that begin with the matched `start`, those whose next byte fails. */
  #mask(logits: Float32Array, start: string, from: number, to: number, deep: boolean): void {
    const { spellings, sorted, stopIds } = this.vocabulary;
    for (; from < to && spellings[sorted[from]] === start; from++) {
      if (!start && !stopIds.includes(sorted[from])) logits[sorted[from]] = -Infinity;
    }
    while (from < to) {
      const longer = spellings[sorted[from]].slice(0, start.length + 1);
      const end = this.#find(from, to, `${longer}\u0100`);
      if (this.matcher.acceptToken(longer.charCodeAt(start.length))) {
        if (deep && this.#timeLeftMs()) this.#mask(logits, longer, from, end, true);
        this.matcher.rollBack(1);
      } else {
        for (let at = from; at < end; at++) logits[sorted[at]] = -Infinity;
      }
      from = end;
    }
  }

  /** The first place in a range of the sorted tokens that is not before `spelling`. */
  #find(from: number, to: number, spelling: string): number {
    const { spellings, sorted } = this.vocabulary;
    while (from < to) {
      const middle = (from + to) >> 1;
      if (spellings[sorted[middle]] < spelling) from = middle + 1;
      else to = middle;
    }
    return from;
  }

  #timeLeftMs(): number {
    const leftMs = this.#deadlineMs - performance.now();
    if (leftMs > 0) return leftMs;
    throw new Refusal(
      `The grammar takes over ${TOKEN_ALLOWANCE_MS} ms a token: make it less ambiguous`,
    );
  }
}

function firstSetBits(words: Int32Array, limit: number): number[] {
  const bits = [];
  for (let at = 0; at < words.length; at++) {
    for (let word = words[at]; word && bits.length < limit; word &= word - 1) {
      bits.push(32 * at + 31 - Math.clz32(word & -word));
    }
  }
  return bits;
}
