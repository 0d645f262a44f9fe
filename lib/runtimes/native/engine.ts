import { type Ask, checkFeeds, type Engine, type Feed, logitRows } from "../engine.ts";
import { PASS_TOKENS } from "./abi.ts";
import { keepableByAll, type PagedCache, type SequenceState } from "./cache.ts";
import { STEP_TOKENS } from "./execution.ts";
import type { ForwardPass } from "./plan.ts";
import type { Workspace } from "./workspace.ts";

type Sizes = Pick<Engine, "vocabSize" | "contextTokens" | "cacheTokens" | "sequences">;

/** Lathe's own CPU engine. A step runs on the calling thread and on those of the workspace. */
export class NativeEngine implements Engine {
  readonly vocabSize: number;
  readonly contextTokens: number;
  readonly cacheTokens?: number;
  readonly sequences: number;
  readonly stepTokens = STEP_TOKENS;
  readonly gpuShare = 0;
  readonly batchInvariant = true;
  readonly guessAhead?: Engine["guessAhead"];
  readonly #states: SequenceState[];
  #logits = new Float32Array();

  /** Takes over the workspace. */
  constructor(
    private readonly workspace: Workspace,
    private readonly cache: PagedCache,
    private readonly forward: ForwardPass,
    sizes: Sizes,
  ) {
    this.vocabSize = sizes.vocabSize;
    this.contextTokens = sizes.contextTokens;
    this.cacheTokens = sizes.cacheTokens;
    this.sequences = sizes.sequences;
    this.#states = forward.state ? [cache, forward.state] : [cache];
    if (forward.draftHead) this.guessAhead = (asks) => this.#guessAhead(asks);
  }

  // deno-lint-ignore require-await
  async step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    if (this.workspace.disposed) throw new Error("The engine was used after it was closed");
    checkFeeds(this, feeds);
    const values = feeds.reduce((sum, feed) => sum + logitRows(feed), 0) * this.vocabSize;
    if (values > this.#logits.length) this.#logits = new Float32Array(values);

    // No result depends on the batch, so a step can be cut into passes anywhere.
    const queue = feeds.flatMap((feed) =>
      feed.tokens.map((id, index) => (
        { id, feed, isWanted: index >= feed.tokens.length - logitRows(feed) }
      ))
    );
    const passTokens = Math.ceil(queue.length / Math.ceil(queue.length / PASS_TOKENS));
    for (let first = 0, written = 0; first < queue.length; first += passTokens) {
      const pass = queue.slice(first, first + passTokens);
      this.workspace.threads.suit(pass.length);
      pass.forEach(({ feed }, index) => this.cache.append(feed.sequence, index));
      const wanted = [...pass.keys()].filter((index) => pass[index].isWanted);
      const hidden = this.forward.run(pass.map(({ id }) => id), wanted);
      const wants = wanted.map((index) => pass[index].feed);
      if (wanted.length) this.forward.head.score(hidden, this.#logits.subarray(written), wants);
      written += wanted.length * this.vocabSize;
    }
    this.forward.cap?.(this.#logits.subarray(0, values));
    let start = 0;
    return feeds.map((feed) =>
      this.#logits.subarray(start, start += logitRows(feed) * this.vocabSize)
    );
  }

  // deno-lint-ignore require-await
  async #guessAhead(asks: readonly Ask[]): Promise<Float32Array[]> {
    if (this.workspace.disposed) throw new Error("The engine was used after it was closed");
    checkFeeds(this, asks.map((ask) => ({ ...ask, logits: "last" })));
    const { vocabSize, forward: { head, draftHead } } = this;
    const values = asks.length * vocabSize;
    if (values > this.#logits.length) this.#logits = new Float32Array(values);
    for (let first = 0; first < asks.length; first += PASS_TOKENS) {
      const pass = asks.slice(first, first + PASS_TOKENS);
      head.score(draftHead!.guess(pass), this.#logits.subarray(first * vocabSize), pass);
    }
    return asks.map((_, at) => this.#logits.subarray(at * vocabSize, (at + 1) * vocabSize));
  }

  length(sequence: number): number {
    return this.cache.length(sequence);
  }

  keepable(sequence: number, tokens: number): number {
    return keepableByAll(this.#states, sequence, Math.min(tokens, this.length(sequence)));
  }

  mark(sequence: number, lengths: readonly number[]): void {
    this.cache.mark(sequence, lengths);
  }

  truncate(sequence: number, tokens: number): void {
    if (!Number.isInteger(tokens) || tokens < 0) {
      throw new RangeError(`Cannot keep ${tokens} tokens of sequence ${sequence}`);
    }
    tokens = Math.min(tokens, this.length(sequence));
    this.#checkKeepable(sequence, tokens);
    for (const state of this.#states) state.truncate(sequence, tokens);
  }

  fork(from: number, to: number, tokens: number): void {
    if (!Number.isInteger(tokens) || tokens < 0 || tokens > this.length(from)) {
      throw new RangeError(`Cannot fork ${tokens} of the ${this.length(from)} tokens of ${from}`);
    }
    if (from === to) return this.truncate(to, tokens);
    this.#checkKeepable(from, tokens);
    for (const state of this.#states) state.fork(from, to, tokens);
    this.forward.draftHead?.fork(from, to, tokens);
  }

  #checkKeepable(sequence: number, tokens: number): void {
    const kept = this.keepable(sequence, tokens);
    if (kept === tokens) return;
    throw new RangeError(
      `Sequence ${sequence} cannot go back to ${tokens} tokens, since its layers have forgotten ` +
        `them: go back to ${kept}, or mark the length beforehand`,
    );
  }

  rest(): void {
    this.#logits = new Float32Array();
    if (!this.workspace.disposed) this.cache.rest();
  }

  cutHead(first: number, others?: readonly number[]): void {
    this.forward.head.cut(first, others);
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.workspace[Symbol.dispose]();
    return Promise.resolve();
  }
}
