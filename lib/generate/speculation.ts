const LONGEST_MATCH = 8;
const SHORTEST_MATCH = 3;
const MAX_DRAFT_TOKENS = 16;
/** About what one more token adds to a step on a CPU. */
const STEPS_PER_DRAFT_TOKEN = 0.4;
const MAX_REST_STEPS = 4096;

/** What followed the best earlier occurrence of the last few tokens, if there is one. */
function lookUp(tokens: readonly number[], limit: number): number[] {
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

/** What drafts have saved and lost, in plain steps. In debt, it calls for ever longer rests. */
export class Backoff {
  #balanceSteps = 0;
  #restingSteps = 0;

  constructor(private readonly creditSteps: number, private restSteps: number) {}

  /** Call it once for each step that could have a draft. */
  allowsDraft(): boolean {
    return this.#restingSteps-- <= 0;
  }

  add(savedSteps: number): void {
    this.#balanceSteps = Math.min(4 * this.creditSteps, this.#balanceSteps + savedSteps);
    if (this.#balanceSteps >= -this.creditSteps) return;
    [this.#restingSteps, this.#balanceSteps] = [this.restSteps, 0];
    this.restSteps = Math.min(MAX_REST_STEPS, 2 * this.restSteps);
  }
}

/** Prompt-lookup drafts for one sequence. It reads no clock, so that a repeat drafts the same. */
export class Speculator {
  readonly #backoff = new Backoff(1.5, 16);
  #draftTokens = 3;

  draft(tokens: readonly number[], room: number): number[] {
    return this.#backoff.allowsDraft() ? lookUp(tokens, Math.min(room, this.#draftTokens)) : [];
  }

  settle(drafted: number, accepted: number): void {
    this.#draftTokens = accepted === drafted
      ? Math.min(MAX_DRAFT_TOKENS - 1, 2 * this.#draftTokens + 1)
      : Math.max(3, this.#draftTokens >> 1);
    this.#backoff.add(accepted - STEPS_PER_DRAFT_TOKEN * drafted);
  }
}
