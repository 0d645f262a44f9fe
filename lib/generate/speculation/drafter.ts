import type { Completion } from "../completion.ts";

/** A completion, with the tokens guessed so far to follow it. */
export interface Draft {
  readonly completion: Completion;
  /** The completion's tokens, then the guesses. Its constraint has been moved over them too. */
  readonly tokens: readonly number[];
}

export interface Guess {
  token: number;
  /** From 0 to 1. A rough figure will do, since it is calibrated against what happens. */
  confidence: number;
}

/** Guesses what a model will write next. A wrong guess costs time, and never changes the output. */
export interface Drafter {
  /** One more token for each draft, or none. */
  guess(drafts: readonly Draft[]): (Guess | undefined)[] | Promise<(Guess | undefined)[]>;
  /** The completion has ended, or has lost its slot. */
  release?(completion: Completion): void;
}

/** A drafter whose guesses take time, so that it is asked only where that pays. */
export interface TimedDrafter extends Drafter {
  fits(draft: Draft): boolean;
  /** How many tokens of a draft it has yet to read. */
  backlog(draft: Draft): number;
  /** The likely time of a step. Zero if none has been timed. */
  stepMs(sequences: number, tokens: number): number;
}
