import { Buffer } from "node:buffer";
import { InputError } from "../../base/errors.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import type { Engine, Feed } from "../../runtimes/engine.ts";
import type { Completion } from "../completion.ts";
import { type Owner, SequencePool } from "../sequences.ts";
import type { Draft, Guess, TimedDrafter } from "./drafter.ts";
import { StepCost } from "./step_cost.ts";

/** Models of one family pad their vocabularies to different sizes, by up to about this much. */
export const PADDING_TOKENS = 512;
/** A rare word tends to come again, so a cut head still scores so many of the latest tokens. */
const RECALLED_TOKENS = 512;

/** Refuses a draft whose token ids mean something else than the model's. */
export function checkSameTokenizer(model: Tokenizer, draft: Tokenizer): void {
  const refusal = (cause: string) =>
    new InputError(
      `The draft has another tokenizer than the model (${cause}): use a smaller model of the ` +
        "same family",
    );
  if (Math.abs(model.vocabSize - draft.vocabSize) > PADDING_TOKENS) {
    throw refusal(`${draft.vocabSize} tokens against ${model.vocabSize}`);
  }
  for (let id = 0; id < Math.min(model.vocabSize, draft.vocabSize); id++) {
    const [own, other] = [model.tokenBytes(id), draft.tokenBytes(id)];
    // A fine-tune may give spare special tokens names of its own.
    if (!Buffer.compare(own, other) || (model.isSpecial(id) && draft.isSpecial(id))) continue;
    const spell = (bytes: Uint8Array) => JSON.stringify(new TextDecoder().decode(bytes));
    throw refusal(`token ${id} is ${spell(other)} against ${spell(own)}`);
  }
}

/** What a sequence of the draft model is to hold. */
interface Follower extends Owner {
  tokens: readonly number[];
}

/** Guesses with a smaller model. It reads a completion only once it is asked about it. */
export class DraftModel implements TimedDrafter {
  readonly #pool: SequencePool;
  readonly #followers = new Map<Completion, Follower>();
  readonly #cost = new StepCost();

  /** @param engine Needs a sequence for each slot. */
  constructor(private readonly engine: Engine, private readonly now: () => number) {
    this.#pool = new SequencePool(engine);
  }

  fits(draft: Draft): boolean {
    return draft.tokens.length <= this.engine.contextTokens;
  }

  backlog(draft: Draft): number {
    return Math.max(1, draft.tokens.length - this.#pool.of(this.#followerOf(draft)).tokens.length);
  }

  stepMs(sequences: number, tokens: number): number {
    return this.#cost.ms(sequences, tokens) ?? this.#cost.ms(1, tokens) ?? 0;
  }

  /** One step. A draft with more backlog than that takes gets no guess yet. */
  async guess(drafts: readonly Draft[]): Promise<(Guess | undefined)[]> {
    const { engine } = this;
    const startMs = this.now();
    const share = Math.max(1, Math.floor(engine.stepTokens / drafts.length));
    const followers = drafts.slice(0, engine.stepTokens).map((draft) => this.#followerOf(draft));
    const known = (ids: number[]) => ids.map((id) => id < engine.vocabSize ? id : 0);
    const feeds = followers.map((follower): Feed => {
      this.#pool.rewind(follower);
      const { id, tokens: { length: held } } = this.#pool.of(follower);
      const tokens = follower.tokens.slice(held, held + share);
      const logits = held + share < follower.tokens.length ? "none" : "last";
      const headTokens = known(follower.tokens.slice(-RECALLED_TOKENS));
      return { sequence: id, tokens: known(tokens), logits, headTokens };
    });
    const rows = await engine.step(feeds);
    const guesses = feeds.map(({ logits }, index) => {
      const { completion, tokens } = drafts[index];
      this.#pool.extend(followers[index], feeds[index].tokens);
      return logits === "none" ? undefined : completion.foresee(rows[index], tokens);
    });
    const tokens = feeds.reduce((sum, { tokens }) => sum + tokens.length, 0);
    this.#cost.observe(feeds.length, tokens, this.now() - startMs);
    return guesses;
  }

  rest(freesAll: boolean): void {
    this.#pool.rest(freesAll);
  }

  release(completion: Completion): void {
    const follower = this.#followers.get(completion);
    if (follower) this.#pool.release(follower);
    this.#followers.delete(completion);
  }

  #followerOf({ completion, tokens }: Draft): Follower {
    let follower = this.#followers.get(completion);
    if (!follower) {
      const { isPrivate, cacheScope } = completion;
      this.#followers.set(completion, follower = { tokens, reusesPrefix: !isPrivate, cacheScope });
      this.#pool.acquire(follower);
      this.#pool.borrowPrefix(follower);
    }
    follower.tokens = tokens;
    return follower;
  }
}
