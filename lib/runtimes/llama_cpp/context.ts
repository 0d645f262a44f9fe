import { checkFeeds, type Engine, type Feed, type GpuUse, logitRows } from "../engine.ts";
import { Batch, type Run } from "./batch.ts";
import type { Decoder } from "./blocking_decoder.ts";
import { startDecoder } from "./decoder.ts";
import { native } from "./native.ts";
import { SequenceMemory } from "./memory.ts";

type Sizes = Pick<Engine, "vocabSize" | "contextTokens" | "sequences" | "gpu">;

/** A chat's next turn often renders the last few tokens of this one's prompt differently. */
const PROMPT_TAIL_TOKENS = 8;
/** So few tokens that were lost to a cut go in with the next ones, rather than in a pass of their own. */
const MERGED_TOKENS = 8;

/** Steps a llama.cpp context, on a thread other than the event loop's. */
export class LlamaEngine implements Engine {
  readonly vocabSize: number;
  readonly contextTokens: number;
  readonly sequences: number;
  readonly stepTokens: number;
  readonly gpuShare: number;
  readonly gpu?: GpuUse;

  readonly #lib = native();
  readonly #context: Deno.PointerValue;
  readonly #memory: SequenceMemory;
  readonly #decoder: Decoder;
  readonly #resources: DisposableStack;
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
    this.gpu = sizes.gpu;
    this.gpuShare = sizes.gpu ? sizes.gpu.layers / sizes.gpu.totalLayers : 0;
    this.stepTokens = this.#lib.llama_n_batch(context);
    this.#context = context;
    this.#memory = new SequenceMemory(model, context, this.sequences);
    this.#decoder = resources.use(startDecoder(context));
    this.#resources = resources;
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
    const held = this.#memory.held[sequence];
    if (!held) throw new RangeError(`Sequence ${sequence} is not below ${this.sequences}`);
    return held.tokens.length;
  }

  truncate(sequence: number, tokens: number): void {
    this.#checkIdle();
    if (!Number.isInteger(tokens) || tokens < 0) {
      throw new RangeError(`Cannot keep ${tokens} tokens of sequence ${sequence}`);
    }
    if (tokens < this.length(sequence)) this.#memory.truncate(sequence, tokens);
  }

  fork(from: number, to: number, tokens: number): void {
    this.#checkIdle();
    if (!Number.isInteger(tokens) || tokens < 0 || tokens > this.length(from)) {
      throw new RangeError(`Cannot fork ${tokens} of the ${this.length(from)} tokens of ${from}`);
    }
    if (from === to) return this.truncate(to, tokens);
    this.truncate(to, 0);
    this.#memory.fork(from, to, tokens);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    while (this.#running) await this.#running.catch(() => {});
    this.#resources.dispose();
  }

  async #step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    const held = feeds.map(({ sequence }) => this.#memory.held[sequence]);
    const lengths = held.map(({ tokens }) => tokens.length);
    feeds.forEach(({ tokens }, index) => held[index].tokens.push(...tokens));
    try {
      await this.#prepare(feeds);
      await this.#decode(
        feeds.map((feed) => ({ ...this.#run(feed.sequence), logitRows: logitRows(feed) })),
      );
    } catch (error) {
      feeds.forEach(({ sequence }, index) => this.#memory.truncate(sequence, lengths[index]));
      throw error;
    }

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

  /** Computes what cuts have lost, and saves the recurrent states that later cuts may go back to. */
  async #prepare(feeds: readonly Feed[]): Promise<void> {
    const memory = this.#memory;
    let room = feeds.reduce((left, { tokens }) => left - tokens.length, this.stepTokens);
    for (const { sequence, tokens, logits } of feeds) {
      const held = memory.held[sequence];
      const start = held.tokens.length - tokens.length;
      const lost = start - held.computed;
      const merges = lost <= Math.min(room, MERGED_TOKENS);
      if (merges) room -= lost;
      else await this.#computeUpTo(sequence, start);
      if (!memory.isRecurrent || (merges && tokens.length === 1)) continue;
      memory.saveState(sequence, logits === "all" || tokens.length === 1 ? "draft" : "prompt");
      if (logits === "last" && tokens.length > PROMPT_TAIL_TOKENS) {
        await this.#computeUpTo(sequence, held.tokens.length - PROMPT_TAIL_TOKENS);
        memory.saveState(sequence, "prompt");
      }
    }
  }

  async #computeUpTo(sequence: number, end: number): Promise<void> {
    for (const held = this.#memory.held[sequence]; held.computed < end;) {
      await this.#decode([this.#run(sequence, Math.min(end, held.computed + this.stepTokens))]);
    }
  }

  /** The tokens of a sequence that llama.cpp has yet to see. */
  #run(sequence: number, end?: number): Run {
    const { tokens, computed } = this.#memory.held[sequence];
    return { sequence, start: computed, tokens: tokens.slice(computed, end), logitRows: 0 };
  }

  async #decode(runs: readonly Run[]): Promise<void> {
    const status = await this.#decoder.decode(this.#batch.fill(runs));
    if (status !== 0) {
      for (const { sequence, start } of runs) this.#memory.forget(sequence, start);
      throw new Error(`llama.cpp failed to decode (status ${status}): LATHE_DEBUG=1 shows its log`);
    }
    for (const { sequence, tokens } of runs) this.#memory.held[sequence].computed += tokens.length;
  }

  #checkIdle(): void {
    if (this.#resources.disposed) throw new Error("The engine is closed");
    if (this.#running) throw new Error("The engine is in a step: await it before the next call");
  }
}
