import { join } from "node:path";
import { InputError, messageOf } from "../../base/errors.ts";
import {
  checkFeeds,
  DEFAULT_CONTEXT_TOKENS,
  type Engine,
  type EngineSettings,
  type Feed,
  logitRows,
} from "../engine.ts";
import { watchMappings } from "../../host/huge_pages.ts";
import type { Shape } from "../../model/transformer.ts";
import { RowCache } from "./cache.ts";
import { GRAPH_FILE, paddedHeadWidth, STEP_TOKENS } from "./format.ts";
import { paddedRopeTables } from "./rotation.ts";
import { type Binding, Session, type Tensor } from "./session.ts";

/** Decoding repeats a few shapes of run, and binding one anew costs a tenth of a step. */
const KEPT_PASSES = 32;

/** Loads what `writeOnnx` wrote. A step blocks its thread. */
export function loadOnnx(
  folder: string,
  shape: Shape,
  settings: EngineSettings,
): Engine {
  const path = join(folder, GRAPH_FILE);
  try {
    const advise = watchMappings();
    const session = new Session(path, settings.threads);
    advise({ filled: true });
    return new OnnxEngine(session, shape, settings);
  } catch (error) {
    throw new InputError(`Cannot load ${path}: ${messageOf(error).split("\n")[0]}`);
  }
}

/** One shape of run, bound to its memory. */
interface Pass {
  binding: Binding;
  tokens: Int32Array;
  positions: Int32Array;
  last: Int32Array;
  total: Int32Array;
}

class OnnxEngine implements Engine {
  readonly gpuShare = 0;
  readonly stepTokens = STEP_TOKENS;
  readonly vocabSize: number;
  readonly contextTokens: number;
  readonly sequences: number;
  readonly #cache: RowCache;
  readonly #passes = new Map<string, Pass>();
  #logits = new Float32Array();
  #ropeTables: Record<string, Tensor> = {};

  constructor(
    private session: Session,
    private shape: Shape,
    settings: EngineSettings,
  ) {
    this.vocabSize = shape.vocabSize;
    this.contextTokens = Math.min(
      settings.context_tokens ?? DEFAULT_CONTEXT_TOKENS,
      shape.contextTokens,
    );
    this.sequences = settings.sequences ?? 1;
    this.#cache = new RowCache(shape, paddedHeadWidth(shape), this.sequences);
  }

  /** The fused attention takes one token each of many sequences, or many tokens of one. */
  // deno-lint-ignore require-await
  async step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    checkFeeds(this, feeds);
    this.#reserve(feeds);
    const results = new Map<Feed, Float32Array>();
    let offset = 0;
    for (const group of Map.groupBy(feeds, (feed) => feed.tokens.length > 1 && feed).values()) {
      const { first, order } = this.#cache.gather(group.map(({ sequence }) => sequence));
      const ordered = order.map((sequence) => group.find((feed) => feed.sequence === sequence)!);
      // Some kernels divide by the number of rows.
      const rows = Math.max(1, ...group.map(logitRows));
      this.#run(ordered, this.#pass(first, group.length, group[0].tokens.length, rows, offset));
      for (const feed of ordered) {
        results.set(feed, this.#logits.subarray(offset, offset + logitRows(feed) * this.vocabSize));
        offset += rows * this.vocabSize;
      }
    }
    return feeds.map((feed) => results.get(feed)!);
  }

  length(sequence: number): number {
    return this.#cache.lengths[sequence];
  }

  truncate(sequence: number, tokens: number): void {
    this.#cache.lengths[sequence] = Math.min(tokens, this.length(sequence));
  }

  fork(from: number, to: number, tokens: number): void {
    this.#cache.fork(from, to, tokens);
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#unbind();
    return Promise.resolve(this.session[Symbol.dispose]());
  }

  #reserve(feeds: readonly Feed[]): void {
    const tokens = Math.max(
      ...feeds.map((feed) => this.length(feed.sequence) + feed.tokens.length),
    );
    const values = feeds.reduce((sum, feed) => sum + (logitRows(feed) || 1), 0) * this.vocabSize;
    if (tokens > this.#cache.capacity || values > this.#logits.length) this.#unbind();
    if (values > this.#logits.length) this.#logits = new Float32Array(values);
    if (tokens <= this.#cache.capacity) return;
    this.#cache.reserve(tokens, this.contextTokens);
    this.#ropeTables = paddedRopeTables(this.shape, this.#cache.capacity, this.contextTokens);
  }

  #run(feeds: readonly Feed[], { binding, tokens, positions, last, total }: Pass): void {
    feeds.forEach((feed, row) => {
      const held = this.length(feed.sequence);
      feed.tokens.forEach((token, index) => {
        tokens[row + index] = token;
        last[row] = positions[row + index] = held + index;
      });
    });
    total[0] = Math.max(...last) + 1;
    binding.run();
    feeds.forEach(({ sequence }, row) => this.#cache.lengths[sequence] = last[row] + 1);
  }

  /** For `count` cache rows from `first`, of `length` new tokens each, the last `rows` with logits. */
  #pass(first: number, count: number, length: number, rows: number, offset: number): Pass {
    const key = [first, count, length, rows, offset].join();
    if (this.#passes.has(key)) return this.#passes.get(key)!;
    if (this.#passes.size >= KEPT_PASSES) this.#unbind();
    const [tokens, positions, last, total] = [count * length, count * length, count, 1]
      .map((size) => new Int32Array(size));
    const planes = this.#cache.tensors(first, count);
    const logits = this.#logits.subarray(offset, offset + count * rows * this.vocabSize);
    const binding = this.session.bind({
      tokens: [tokens, [count, length]],
      ...this.shape.rope ? this.#ropeTables : { positions: [positions, [count, length]] },
      last: [last, [count]],
      total: [total, [1]],
      rows: [Int32Array.from({ length: rows }, (_, row) => length - rows + row), [rows]],
      ...Object.fromEntries(planes),
    }, {
      logits: [logits, [count, rows, this.vocabSize]],
      ...Object.fromEntries(planes.map(([name, tensor]) => [`next.${name}`, tensor])),
    });
    return this.#passes.set(key, { binding, tokens, positions, last, total }).get(key)!;
  }

  #unbind(): void {
    for (const { binding } of this.#passes.values()) binding[Symbol.dispose]();
    this.#passes.clear();
  }
}
