// Drafters that copy: what followed the last few tokens elsewhere is likely to follow them again.
import type { Completion } from "../completion.ts";
import type { Draft, Drafter, Guess } from "./drafter.ts";

const LONGEST_MATCH = 16;
/** Only so many of the latest occurrences are looked at. */
const OCCURRENCES = 32;
/** The weight of all that has not been seen, beside that of a match: the square of its length. */
const UNSEEN_WEIGHT = 10;
const HISTORY_TOKENS = 2 ** 17;
const NONE = -1;

/** Copies from the completion's own prompt and output. */
export const promptLookup: Drafter = {
  guess: (drafts) =>
    drafts.map(({ tokens }) => {
      const last = tokens.length - 1;
      const ends = [];
      for (let end = last - 1; end >= 0 && ends.length < OCCURRENCES; end--) {
        if (tokens[end] === tokens[last]) ends.push(end);
      }
      return vote(tokens, ends, (at) => tokens[at]);
    }),
};

/** Copies from earlier answers of the same cache scope. They are in a ring, so the oldest go first. */
export class AnswerHistory implements Drafter {
  readonly #tokens: Int32Array;
  /** Places count from the first token ever stored. By a pair's hash, where the pair last ended. */
  readonly #latest: Float64Array;
  /** For each place in the ring, the place before it with the same hash. */
  readonly #previous: Float64Array;
  readonly #scopes: (string | undefined)[];
  #length = 0;

  constructor(private readonly capacity = HISTORY_TOKENS) {
    this.#tokens = new Int32Array(capacity);
    this.#latest = new Float64Array(capacity).fill(NONE);
    this.#previous = new Float64Array(capacity);
    this.#scopes = new Array(capacity);
  }

  guess(drafts: readonly Draft[]): (Guess | undefined)[] {
    const oldest = Math.max(0, this.#length - this.capacity);
    const read = (at: number) => at < oldest ? NONE : this.#tokens[at % this.capacity];
    return drafts.map(({ tokens, completion }) => {
      const { isPrivate, cacheScope } = completion;
      if (isPrivate) return undefined;
      const ends = [];
      let end = this.#latest[this.#hash(tokens, tokens.length - 1, cacheScope)];
      for (
        ;
        end >= oldest && ends.length < OCCURRENCES;
        end = this.#previous[end % this.capacity]
      ) {
        if (this.#scopes[end % this.capacity] === cacheScope) ends.push(end);
      }
      return vote(tokens, ends, read);
    });
  }

  release({ tokens, generated, isPrivate, cacheScope, finishReason }: Completion): void {
    if (isPrivate || !finishReason || !generated) return;
    // The end of the prompt is kept to match against, but no guess is ever taken from it.
    const answerStart = tokens.length - generated;
    this.#tokens[this.#length++ % this.capacity] = NONE;
    for (let at = Math.max(0, answerStart - LONGEST_MATCH); at < tokens.length; at++) {
      const place = this.#length++;
      this.#tokens[place % this.capacity] = tokens[at];
      if (at + 1 < answerStart || at + 1 === tokens.length) continue;
      const hash = this.#hash(tokens, at, cacheScope);
      this.#scopes[place % this.capacity] = cacheScope;
      this.#previous[place % this.capacity] = this.#latest[hash];
      this.#latest[hash] = place;
    }
  }

  /** With the scope in it, a look-up need not walk past other scopes' places. */
  #hash(tokens: readonly number[], end: number, scope = ""): number {
    let hash = (tokens[end - 1] ?? 0) * 40503 + tokens[end];
    for (let at = 0; at < scope.length; at++) hash = 31 * hash + scope.charCodeAt(at) >>> 0;
    return hash % this.capacity;
  }
}

/** Each place of a text that ends as `tokens` do votes for the token after it. */
function vote(
  tokens: readonly number[],
  ends: readonly number[],
  read: (at: number) => number,
): Guess | undefined {
  const votes = new Map<number, number>();
  const longest = Math.min(LONGEST_MATCH, tokens.length);
  let [token, most, total] = [NONE, 0, UNSEEN_WEIGHT];
  for (const end of ends) {
    let length = 0;
    while (length < longest && read(end - length) === tokens[tokens.length - 1 - length]) length++;
    const next = read(end + 1);
    const weight = (votes.get(next) ?? 0) + length ** 2;
    votes.set(next, weight);
    total += length ** 2;
    if (weight > most) [token, most] = [next, weight];
  }
  return most ? { token, confidence: most / total } : undefined;
}
