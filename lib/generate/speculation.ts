const LONGEST_MATCH = 8;
const SHORTEST_MATCH = 3;
const MAX_DRAFT_TOKENS = 16;
/** How many plain steps' worth of time drafts may lose before they rest, and may save up. */
const [DEBT_STEPS, SAVINGS_STEPS] = [1, 4];

/** What followed the best earlier occurrence of the last few tokens, if there is one. */
export function lookUp(tokens: readonly number[], limit: number): number[] {
  const last = tokens.length - 1;
  let [bestEnd, bestLength] = [0, SHORTEST_MATCH - 1];
  for (let end = last - 1; end >= 0 && bestLength < LONGEST_MATCH; end--) {
    let length = 0;
    while (length < LONGEST_MATCH && tokens[end - length] === tokens[last - length]) length++;
    if (length > bestLength) [bestEnd, bestLength] = [end, length];
  }
  if (bestLength < SHORTEST_MATCH) return [];
  const period = last - bestEnd;
  return Array.from({ length: limit }, (_, index) => tokens[bestEnd + 1 + index % period]);
}

/** Prompt-lookup drafts for one sequence. It keeps accounts, and rests while drafts lose time. */
export class Speculator {
  #draftTokens = 3;
  #balanceSteps = 0;
  #restSteps = 0;
  #nextRestSteps = 16;

  draft(tokens: readonly number[], room: number): number[] {
    if (this.#restSteps-- > 0) return [];
    return lookUp(tokens, Math.min(room, this.#draftTokens));
  }

  /** `costSteps` is the time that the step took, in plain steps. */
  settle(drafted: number, accepted: number, costSteps: number): void {
    this.#draftTokens = accepted === drafted
      ? Math.min(MAX_DRAFT_TOKENS - 1, 2 * this.#draftTokens + 1)
      : Math.max(3, this.#draftTokens >> 1);
    this.#balanceSteps = Math.min(SAVINGS_STEPS, this.#balanceSteps + accepted + 1 - costSteps);
    if (this.#balanceSteps >= -DEBT_STEPS) return;
    this.#restSteps = this.#nextRestSteps;
    this.#nextRestSteps *= 2;
    this.#balanceSteps = 0;
  }
}
