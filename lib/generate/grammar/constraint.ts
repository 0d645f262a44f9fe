// Holds sampling to a grammar: a drawn token is tried, and tokens are masked only if it fails.
import { Buffer } from "node:buffer";
import { digest } from "../../base/files.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import { type ConstraintSource, Refusal } from "../protocol.ts";
import { after, type Matcher } from "./matcher.ts";
import { type Grammar, grammarOf } from "./source.ts";
import { sortVocabulary, type Vocabulary } from "./vocabulary.ts";
import { MAX_STEPS } from "./work.ts";

const SPACE = 32;
/** About the most that a step of work leaves in memory. */
const STEP_BYTES = 250;
const CACHED_GRAMMARS = 32;
/** After this many rejected draws in a row, masking by the grammar is cheaper than going on. */
const LAZY_DRAWS = 12;
/** How many beginnings of tokens that masking may try, for each of those draws. */
const MASK_TRIES = 2000;
/** What a sequence's allowance of work regains with each token, and what a guess may take. */
const TOKEN_STEPS = 10_000;

export class ConstraintCompiler {
  readonly #grammars = new Map<string, Grammar>();
  #vocabulary?: Promise<Vocabulary>;

  /** `cacheBytes` bounds the grammars that are kept for later requests. */
  constructor(private readonly tokenizer: Tokenizer, private readonly cacheBytes = 50 * 2 ** 20) {}

  /** Independent matchers for one constraint. An abort stops its compiling. */
  async constrain(
    source: ConstraintSource,
    count: number,
    signal?: AbortSignal,
  ): Promise<Constraint[]> {
    const vocabulary = await (this.#vocabulary ??= sortVocabulary(this.tokenizer));
    const key = source.cachePrompt === false ? undefined : digest(source);
    const grammar = this.#grammars.get(key!) ?? await grammarOf(source, signal);
    if (key) this.#keep(key, grammar);
    return Array.from({ length: count }, () => new Constraint(grammar, vocabulary));
  }

  #keep(key: string, grammar: Grammar): void {
    this.#grammars.delete(key);
    this.#grammars.set(key, grammar);
    let [leftBytes, count] = [this.cacheBytes, 0];
    for (const [each, { work }] of [...this.#grammars].reverse()) {
      const bytes = work.steps * STEP_BYTES;
      if (bytes > leftBytes || ++count > CACHED_GRAMMARS) this.#grammars.delete(each);
      else leftBytes -= bytes;
    }
  }
}

/** Keeps one sequence inside a grammar. */
export class Constraint {
  /** Whether the output is whole and nothing may follow it. */
  closed = false;
  readonly unenforced: string[];
  #taken: Matcher;
  /** After the guessed tokens too. */
  #assumed: Matcher;
  #stepsLeft = MAX_STEPS;

  constructor(private readonly grammar: Grammar, private readonly vocabulary: Vocabulary) {
    this.#taken = this.#assumed = grammar.start;
    this.unenforced = grammar.unenforced;
  }

  /**
   * Draws until a token fits, and takes it. `draw` may ask first whether one fits. Each rejection
   * masks every token that fails for the same reason, so that a few draws are enough.
   */
  choose(
    logits: Float32Array,
    draw: (fits: (token: number) => boolean) => number | undefined,
  ): number {
    const { work } = this.grammar;
    const before = work.steps;
    const { fits, reached } = this.#judge(this.#taken, logits);
    const token = work.run(() => {
      let token;
      do {
        token = draw(fits);
        if (token === undefined) throw new Error("No token of the model continues the grammar");
      } while (!fits(token));
      this.#taken = this.#assumed = reached.get(token)!;
      this.closed = this.#taken.done && !nextBytes(this.#taken, 1).length;
      return token;
    }, this.#stepsLeft);
    this.#stepsLeft = Math.min(MAX_STEPS, this.#stepsLeft - (work.steps - before) + TOKEN_STEPS);
    return token;
  }

  /** A quick guess at what `choose` would give. It takes nothing. */
  peek(logits: Float32Array, draw: () => number | undefined): number | undefined {
    const { fits } = this.#judge(this.#assumed, logits);
    return this.#guess(() => {
      for (let draws = 1; draws < LAZY_DRAWS; draws++) {
        const token = draw();
        if (token === undefined || fits(token)) return token;
      }
    });
  }

  /** Moves over a guessed token if it fits, until `rewind`. */
  assume(token: number): boolean {
    const spelling = this.vocabulary.spellings[token];
    const next = spelling ? this.#guess(() => after(this.#assumed, spelling)) : undefined;
    this.#assumed = next ?? this.#assumed;
    return !!next;
  }

  rewind(): void {
    this.#assumed = this.#taken;
  }

  /** The text that must come next, if an optional space is taken. */
  forcedText(maxBytes: number): string {
    const bytes: number[] = [];
    this.#guess(() => {
      for (let at = this.#assumed; bytes.length < maxBytes && !at.done;) {
        const allowed = nextBytes(at, 3);
        if (allowed.length > (allowed[0] === SPACE ? 2 : 1)) break;
        bytes.push(allowed[0]);
        at = at.next(allowed[0])!;
      }
    });
    return Buffer.from(bytes).toString();
  }

  /** Whether the grammar allows the output to end with this text. It takes nothing. */
  matches(text: string): boolean {
    const { work } = this.grammar;
    let at: Matcher | undefined = this.#taken;
    for (const byte of Buffer.from(text)) at = work.run(() => at?.next(byte));
    return work.run(() => at?.done ?? false);
  }

  /** A guess that takes too much work is given up. The real token will meet the limit. */
  #guess<T>(task: () => T): T | undefined {
    try {
      return this.grammar.work.run(task, TOKEN_STEPS);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
  }

  /** A test of the tokens that may follow a state, and the states after those that have passed. */
  #judge(from: Matcher, logits: Float32Array) {
    const { spellings, sorted, stopIds } = this.vocabulary;
    const reached = new Map<number, Matcher>();
    const masked = new Set<string>();
    let [misses, tries] = [0, 0];

    /** Masks, among the tokens that begin with `start`, those whose next byte fails. */
    const mask = (at: Matcher, start: string, first: number, last: number): void => {
      for (; first < last && spellings[sorted[first]] === start; first++) {
        if (!start && !stopIds.includes(sorted[first])) logits[sorted[first]] = -Infinity;
      }
      while (first < last) {
        const longer = spellings[sorted[first]].slice(0, start.length + 1);
        const end = this.#find(first, last, `${longer}\u0100`);
        const next = at.next(longer.charCodeAt(start.length));
        if (!next) { for (let i = first; i < end; i++) logits[sorted[i]] = -Infinity; }
        else if (tries-- > 0) mask(next, longer, first, end);
        first = end;
      }
    };
    const maskAfter = (start: string) => {
      if (masked.has(start)) return;
      const [first, last] = [start, `${start}\u0100`].map((at) => this.#find(0, sorted.length, at));
      mask(after(from, start)!, start, first, last);
      masked.add(start);
    };

    const fits = (token: number): boolean => {
      if (reached.has(token)) return true;
      const spelling = spellings[token];
      let [at, taken] = [from, 0];
      for (let next; taken < spelling.length && (next = at.next(spelling.charCodeAt(taken)));) {
        [at, taken] = [next, taken + 1];
      }
      if (spelling ? taken === spelling.length : stopIds.includes(token) && from.done) {
        misses = 0;
        return !!reached.set(token, at);
      }
      logits[token] = -Infinity;
      tries = 0;
      maskAfter(spelling.slice(0, taken));
      if (++misses > 1) maskAfter("");
      if (misses % LAZY_DRAWS === 0) {
        tries = misses * MASK_TRIES;
        mask(from, "", 0, sorted.length);
      }
      return false;
    };
    return { fits, reached };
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
}

/** The first few bytes that may come next, from the space on. */
function nextBytes(matcher: Matcher, limit: number): number[] {
  const bytes = [];
  for (let i = 0; i < 256 && bytes.length < limit; i++) {
    if (matcher.next((i + SPACE) % 256)) bytes.push((i + SPACE) % 256);
  }
  return bytes;
}
