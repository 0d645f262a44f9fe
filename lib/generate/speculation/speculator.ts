// Decides what to draft in each step. A token is added while the chance that it is accepted
// outweighs what the same time would yield at the present pace. Times are counted in plain steps.
import type { Completion } from "../completion.ts";
import { Acceptance, Correction } from "./acceptance.ts";
import type { Draft, Drafter, Guess, TimedDrafter } from "./drafter.ts";
import { StepCost } from "./step_cost.ts";

const MAX_DRAFT_TOKENS = 15;
/** What a draft model is taken to get right before it has been tried. */
const PRIOR_ACCEPTANCE = 0.7;
/** The share of time that may go to a draft model that seems not to pay, to see if it does now. */
const PROBE_SHARE = 0.005;
/** The least that an answer is expected to go on for, over which a draft model's backlog must pay. */
const HORIZON_TOKENS = 64;
const PACE_MEMORY = 0.95;

/** The draft of one completion in one step. */
export class Proposal implements Draft {
  readonly tokens: number[];
  /** Where the guesses begin in `tokens`. */
  readonly start: number;
  /** The chance that all of them are right. */
  survival = 1;
  /** What each drafter said, used or not. */
  readonly guesses: (Guess & { at: number; acceptance: Acceptance })[] = [];
  /** The best guess at the next token. */
  next?: { token: number; probability: number };

  constructor(readonly completion: Completion) {
    this.tokens = completion.tokens.slice();
    this.start = this.tokens.length;
  }

  /** The chance that the draft is right with `next` added. */
  get worth(): number {
    return this.survival * (this.next?.probability ?? 0);
  }

  get hasRoom(): boolean {
    const { generated, options: { maxTokens } } = this.completion;
    return this.tokens.length - this.start < Math.min(MAX_DRAFT_TOKENS, maxTokens - generated - 1);
  }
}

export class Speculator {
  readonly #acceptance: Map<Drafter, Acceptance>;
  readonly #corrections = new WeakMap<Completion, Correction>();
  readonly #cost = new StepCost();
  /** Recent tokens for each sequence, and the plain steps that they took. */
  readonly #pace = { tokens: 1, steps: 1 };
  #probeCreditMs = 0;

  /** @param free Drafters that take so little time that they are always asked. */
  constructor(
    private readonly free: readonly Drafter[],
    private readonly model: TimedDrafter | undefined,
    private readonly stepTokens: number,
  ) {
    this.#acceptance = new Map(
      [...free, model ?? []].flat().map((each) => [each, new Acceptance()]),
    );
  }

  /** Drafts for a step in which each of these completions is fed one token. */
  async propose(completions: readonly Completion[]): Promise<Map<Completion, Proposal>> {
    const sequences = completions.length;
    const proposals = completions.filter(({ mayDraft }) => mayDraft).map((one) =>
      new Proposal(one)
    );
    const tokensPerStep = sequences * Math.max(1, this.#pace.tokens / this.#pace.steps);
    let tokens = sequences;
    /** The tokens that the time of one more token in this step would otherwise yield. */
    const price = () =>
      tokensPerStep * (this.#cost.optimisticRatio(sequences, tokens + 1) -
        this.#cost.optimisticRatio(sequences, tokens));

    for (let open = proposals; (open = open.filter(({ hasRoom }) => hasRoom)).length;) {
      for (const proposal of open) proposal.next = undefined;
      for (const drafter of this.free) await this.#ask(drafter, open);
      const plainMs = this.#cost.ms(sequences, sequences);
      const unsure = plainMs ? this.#forModel(open, price(), tokensPerStep / plainMs) : [];
      if (unsure.length) await this.#ask(this.model!, unsure);
      open = open.toSorted((a, b) => b.worth - a.worth).filter((proposal) => {
        const { worth, next, completion } = proposal;
        if (!next || worth <= price() || tokens === this.stepTokens) return false;
        if (!completion.assume(next.token)) return false;
        proposal.tokens.push(next.token);
        proposal.survival = worth;
        tokens++;
        return true;
      });
    }
    for (const { completion } of proposals) completion.options.constraint?.rewind();
    return new Map(proposals.map((proposal) => [proposal.completion, proposal]));
  }

  /**
   * Learns from a step of `propose`'s, once its tokens have been sampled.
   * @returns What the step would have taken with no drafts.
   */
  learn(
    proposals: Iterable<Proposal>,
    step: Record<"sequences" | "fed" | "generated" | "draftMs" | "ms", number>,
  ): number {
    for (const { completion, completion: { tokens }, guesses } of proposals) {
      const correction = this.#correctionOf(completion);
      correction.age();
      // Guesses that were left out are judged too, as far as the model's tokens reach.
      for (const { at, token, confidence, acceptance } of guesses) {
        if (at >= tokens.length) continue;
        correction.add(acceptance.probability(confidence), token === tokens[at]);
        acceptance.add(confidence, token === tokens[at]);
      }
    }
    const { sequences, fed, generated, draftMs, ms } = step;
    this.#cost.observe(sequences, fed, ms);
    const plainMs = this.#cost.ms(sequences, sequences)!;
    const ratio = this.#cost.ms(sequences, fed)! / plainMs;
    this.#pace.tokens = PACE_MEMORY * this.#pace.tokens + generated / sequences;
    this.#pace.steps = PACE_MEMORY * this.#pace.steps + ratio + draftMs / plainMs;
    this.#probeCreditMs += PROBE_SHARE * ms;
    return ms / ratio;
  }

  release(completion: Completion): void {
    for (const drafter of this.#acceptance.keys()) drafter.release?.(completion);
  }

  #correctionOf(completion: Completion): Correction {
    return this.#corrections.getOrInsertComputed(completion, () => new Correction());
  }

  async #ask(drafter: Drafter, proposals: readonly Proposal[]): Promise<void> {
    const acceptance = this.#acceptance.get(drafter)!;
    (await drafter.guess(proposals)).forEach((guess, index) => {
      if (!guess) return;
      const proposal = proposals[index];
      proposal.guesses.push({ ...guess, at: proposal.tokens.length, acceptance });
      const { next } = proposal;
      let probability = acceptance.probability(guess.confidence) *
        this.#correctionOf(proposal.completion).factor;
      // Drafters that agree are often wrong together, so the second counts for half.
      if (next?.token === guess.token) {
        const [less, more] = [probability, next.probability].sort((a, b) => a - b);
        probability = more + (1 - more) * less / 2;
      }
      if (probability > (next?.probability ?? 0)) proposal.next = { ...guess, probability };
    });
  }

  /** The drafts for which a step of the draft model is worth its time. */
  #forModel(open: readonly Proposal[], price: number, tokensPerMs: number): Proposal[] {
    const { model } = this;
    open = open.filter((proposal) => model?.fits(proposal));
    if (!model || !open.length) return [];
    const acceptance = this.#acceptance.get(model)!.overall.estimate(PRIOR_ACCEPTANCE);
    const readingMs = (proposal: Proposal) =>
      model.stepMs(1, model.backlog(proposal)) - model.stepMs(1, 1);
    let total = 0;
    const gainers = open.filter((proposal) => {
      const { survival, next, completion: { generated, options: { maxTokens } } } = proposal;
      const { factor } = this.#correctionOf(proposal.completion);
      const horizon = Math.min(maxTokens - generated, Math.max(HORIZON_TOKENS, generated));
      const gain = (1 - (next?.probability ?? 0)) * (survival * acceptance * factor - price) -
        tokensPerMs * readingMs(proposal) / horizon;
      total += Math.max(0, gain);
      return gain > 0;
    });
    if (total && total > tokensPerMs * model.stepMs(gainers.length, gainers.length)) return gainers;

    const [first] = open;
    const probeMs = readingMs(first) + model.stepMs(1, 1);
    if (first.tokens.length > first.start || this.#probeCreditMs < probeMs) return [];
    this.#probeCreditMs = 0;
    return [first];
  }
}
