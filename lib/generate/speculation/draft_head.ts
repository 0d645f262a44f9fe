import type { Engine } from "../../runtimes/engine.ts";
import type { SequencePool } from "../sequences.ts";
import type { Draft, Guess, TimedDrafter } from "./drafter.ts";
import { StepCost } from "./step_cost.ts";

/** Guesses with the model's own head for multi-token prediction, which has read all that it has. */
export class DraftHead implements TimedDrafter {
  readonly #cost = new StepCost();

  /** @param engine Must have `guessAhead`. */
  constructor(
    private readonly engine: Engine,
    private readonly pool: SequencePool,
    private readonly now: () => number,
  ) {}

  fits(draft: Draft): boolean {
    return draft.tokens.length <= this.engine.contextTokens;
  }

  backlog(): number {
    return 1;
  }

  stepMs(sequences: number): number {
    return this.#cost.ms(sequences, sequences) ?? this.#cost.ms(1, 1) ?? 0;
  }

  async guess(drafts: readonly Draft[]): Promise<(Guess | undefined)[]> {
    const startMs = this.now();
    let room = this.engine.stepTokens;
    const asks = drafts.map(({ completion, tokens }) => {
      const { id, tokens: { length: held } } = this.pool.of(completion);
      return { sequence: id, tokens: tokens.slice(held), bestLogits: completion.bestLogits };
    }).filter(({ tokens }) => (room -= tokens.length) >= 0);
    const rows = await this.engine.guessAhead!(asks);
    const guesses = drafts.map(({ completion, tokens }, at) =>
      rows[at] && completion.foresee(rows[at], tokens)
    );
    this.#cost.observe(asks.length, asks.length, this.now() - startMs);
    return guesses;
  }
}
