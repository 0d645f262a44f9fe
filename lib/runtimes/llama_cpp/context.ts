import { checkFeeds, type Engine, type Feed, logitRows } from "../engine.ts";
import { BATCH } from "./abi.ts";
import { type Decoder, startDecoder } from "./decoder.ts";
import { native } from "./native.ts";
import { pointerTo } from "../../base/c_struct.ts";

type Sizes = Pick<Engine, "vocabSize" | "contextTokens" | "sequences" | "gpuShare">;

/** Steps a llama.cpp context, on a thread other than the event loop's. */
export class LlamaEngine implements Engine {
  readonly vocabSize: number;
  readonly contextTokens: number;
  readonly sequences: number;
  readonly stepTokens: number;
  readonly gpuShare: number;

  readonly #lib = native();
  readonly #context: Deno.PointerValue;
  readonly #memory: Deno.PointerValue;
  readonly #decoder: Decoder;
  readonly #resources: DisposableStack;
  /** A recurrent state cannot be cut short, so the tokens that remain are computed again. */
  readonly #recurrent: boolean;
  /** Each sequence's tokens, and how many of them llama.cpp has. */
  readonly #held: { tokens: number[]; computed: number }[];
  readonly #batch: Batch;
  #logits = new Float32Array();
  #running?: Promise<unknown>;

  /** Takes over `resources`, which free the context and its model. */
  constructor(
    { model, context }: Record<"model" | "context", Deno.PointerValue>,
    sizes: Sizes,
    resources: DisposableStack,
  ) {
    this.vocabSize = sizes.vocabSize;
    this.contextTokens = sizes.contextTokens;
    this.sequences = sizes.sequences;
    this.gpuShare = sizes.gpuShare;
    this.stepTokens = this.#lib.llama_n_batch(context);
    this.#context = context;
    this.#memory = this.#lib.llama_get_memory(context);
    this.#decoder = resources.use(startDecoder(context));
    this.#resources = resources;
    this.#recurrent = this.#lib.llama_model_is_recurrent(model) ||
      this.#lib.llama_model_is_hybrid(model);
    this.#held = Array.from({ length: this.sequences }, () => ({ tokens: [], computed: 0 }));
    this.#batch = new Batch(this.stepTokens);
  }

  async step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    this.#checkIdle();
    checkFeeds(this, feeds);
    const running = this.#running = this.#step(feeds);
    try {
      return await running;
    } finally {
      this.#running = undefined;
    }
  }

  length(sequence: number): number {
    const held = this.#held[sequence];
    if (!held) throw new RangeError(`Sequence ${sequence} is not below ${this.sequences}`);
    return held.tokens.length;
  }

  truncate(sequence: number, tokens: number): void {
    this.#checkIdle();
    if (!Number.isInteger(tokens) || tokens < 0) {
      throw new RangeError(`Cannot keep ${tokens} tokens of sequence ${sequence}`);
    }
    if (tokens >= this.length(sequence)) return;
    this.#held[sequence].tokens.length = tokens;
    if (tokens < this.#held[sequence].computed) this.#forget(sequence, tokens);
  }

  fork(from: number, to: number, tokens: number): void {
    this.#checkIdle();
    if (!Number.isInteger(tokens) || tokens < 0 || tokens > this.length(from)) {
      throw new RangeError(`Cannot fork ${tokens} of the ${this.length(from)} tokens of ${from}`);
    }
    if (from === to) return this.truncate(to, tokens);
    this.truncate(to, 0);
    const source = this.#held[from];
    const unshared = this.#recurrent && tokens < source.computed;
    const computed = unshared ? 0 : Math.min(tokens, source.computed);
    // In one unified cache the two share cells, and nothing is copied.
    if (computed) this.#lib.llama_memory_seq_cp(this.#memory, from, to, 0, computed);
    this.#held[to] = { tokens: source.tokens.slice(0, tokens), computed };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    while (this.#running) await this.#running.catch(() => {});
    this.#resources.dispose();
  }

  async #step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    for (const { sequence } of feeds) {
      const held = this.#held[sequence];
      while (held.computed < held.tokens.length) {
        const tokens = held.tokens.slice(held.computed, held.computed + this.stepTokens);
        await this.#decode([{ sequence, tokens, logits: "none" }]);
      }
    }
    await this.#decode(feeds);
    for (const { sequence, tokens } of feeds) this.#held[sequence].tokens.push(...tokens);

    // A copy, because a view of llama.cpp's buffer would crash whoever kept it too long.
    const values = feeds.reduce((sum, feed) => sum + logitRows(feed), 0) * this.vocabSize;
    if (values > this.#logits.length) this.#logits = new Float32Array(values);
    if (values) {
      const source = this.#lib.llama_get_logits(this.#context)!;
      Deno.UnsafePointerView.copyInto(source, this.#logits.subarray(0, values));
    }
    let start = 0;
    return feeds.map((feed) =>
      this.#logits.subarray(start, start += logitRows(feed) * this.vocabSize)
    );
  }

  async #decode(feeds: readonly Feed[]): Promise<void> {
    const batch = this.#batch.fill(feeds, (sequence) => this.#held[sequence].computed);
    const status = await this.#decoder.decode(batch);
    if (status !== 0) {
      for (const { sequence } of feeds) this.#forget(sequence, this.#held[sequence].computed);
      throw new Error(`llama.cpp failed to decode (status ${status}): LATHE_DEBUG=1 shows its log`);
    }
    for (const { sequence, tokens } of feeds) this.#held[sequence].computed += tokens.length;
  }

  #forget(sequence: number, kept: number): void {
    const remove = (from: number) =>
      this.#lib.llama_memory_seq_rm(this.#memory, sequence, from, -1);
    const cut = kept > 0 && !this.#recurrent && remove(kept);
    if (!cut) remove(-1);
    this.#held[sequence].computed = cut ? kept : 0;
  }

  #checkIdle(): void {
    if (this.#resources.disposed) throw new Error("The engine is closed");
    if (this.#running) throw new Error("The engine is in a step: await it before the next call");
  }
}

/** The arrays of a `llama_batch`, reused from step to step. */
class Batch {
  readonly #arrays: Record<"tokens" | "positions" | "ones" | "sequences", Int32Array>;
  readonly #sequenceLists: BigUint64Array;
  readonly #wanted: Int8Array;
  readonly #struct: Uint8Array<ArrayBuffer>;

  constructor(capacity: number) {
    const [tokens, positions, ones, sequences] = [0, 0, 1, 0]
      .map((value) => new Int32Array(capacity).fill(value));
    const first = Deno.UnsafePointer.value(pointerTo(sequences));
    this.#arrays = { tokens, positions, ones, sequences };
    this.#sequenceLists = new BigUint64Array(capacity).map((_, index) => first + BigInt(4 * index));
    this.#wanted = new Int8Array(capacity);
    this.#struct = BATCH.fill({
      token: pointerTo(tokens),
      pos: pointerTo(positions),
      n_seq_id: pointerTo(ones),
      seq_id: pointerTo(this.#sequenceLists),
      logits: pointerTo(this.#wanted),
    });
  }

  fill(feeds: readonly Feed[], startOf: (sequence: number) => number): Uint8Array<ArrayBuffer> {
    const { tokens, positions, sequences } = this.#arrays;
    let count = 0;
    for (const feed of feeds) {
      const firstWanted = feed.tokens.length - logitRows(feed);
      for (let i = 0; i < feed.tokens.length; i++, count++) {
        tokens[count] = feed.tokens[i];
        positions[count] = startOf(feed.sequence) + i;
        sequences[count] = feed.sequence;
        this.#wanted[count] = Number(i >= firstWanted);
      }
    }
    return BATCH.fill({ n_tokens: count }, this.#struct);
  }
}
