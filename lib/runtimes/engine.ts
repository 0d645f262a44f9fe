import { z } from "zod";
import type { Tokenizer } from "../model/tokenizer.ts";
import type { Task } from "../task/task.ts";
import type { EngineName } from "./registry.ts";

export type { EngineName };

/** New tokens for one sequence. They follow the tokens that it already holds. */
export interface Feed {
  /** From 0 below `Engine.sequences`. */
  sequence: number;
  tokens: readonly number[];
  /** Which of the tokens get a row of logits. The head is costly, so ask for no more than needed. */
  logits: "none" | "last" | "all";
  /** These get their logits even from a head that is cut. */
  headTokens?: readonly number[];
  /** Only this many of a row's largest logits must be exact. The rest may be estimates, below them. */
  bestLogits?: number;
}

/** Tokens that may follow those that a sequence holds. */
export type Ask = Pick<Feed, "sequence" | "tokens" | "bestLogits">;

/** A model with a key/value cache. One call at a time: await each step before the next call. */
export interface Engine extends AsyncDisposable {
  /** The length of a row of logits. */
  readonly vocabSize: number;
  /** What each sequence can hold. */
  readonly contextTokens: number;
  /** What all sequences can hold together, if they share a pool. It is at least one context. */
  readonly cacheTokens?: number;
  readonly sequences: number;
  /** The most tokens that one step takes, over all of its feeds. */
  readonly stepTokens: number;
  /** The share of layers that run on a GPU, from 0 to 1. */
  readonly gpuShare: number;
  readonly gpu?: GpuUse;
  /** Whether a token's logits are the same, bit for bit, whatever else is in its step. */
  readonly batchInvariant?: boolean;
  /**
   * One forward pass over all feeds, each for a different sequence. Gives, for each feed, its rows
   * of logits end to end. The caller may change them, and they last only until the next step.
   */
  step(feeds: readonly Feed[]): Promise<Float32Array[]>;
  /** How many tokens a sequence holds. */
  length(sequence: number): number;
  /**
   * The greatest length up to `tokens` at which a sequence can be cut or forked, in an engine whose
   * layers forget: sliding ones and recurrent ones. Zero and the present length always can.
   */
  keepable?(sequence: number, tokens: number): number;
  /**
   * Names up to `MAX_MARKS` lengths that are to stay keepable, once the sequence has reached them.
   * They replace its earlier marks, and last until it is freed or forked into.
   */
  mark?(sequence: number, lengths: readonly number[]): void;
  /** Keeps a sequence's first `tokens` tokens. Zero frees it. */
  truncate(sequence: number, tokens: number): void;
  /** Replaces what `to` holds with the first `tokens` tokens of `from`, without computing them. */
  fork(from: number, to: number, tokens: number): void;
  /**
   * For a model with a draft head of its own: for each ask, its logits for the token after the ask's
   * last. It changes no sequence, and the rows last only until the next call or step.
   */
  guessAhead?(asks: readonly Ask[]): Promise<Float32Array[]>;
  /** From now on only the `first` logits and those of `others` are computed. The rest are very low. */
  cutHead?(first: number, others?: readonly number[]): void;
  /** Gives the memory that no sequence holds back to the system. */
  rest?(): void;
}

export const MAX_MARKS = 2;
/** The most tokens that a sequence is fed only to be taken back, as a rejected draft is. */
export const REWIND_TOKENS = 64;
/** What an engine has on a GPU. */
export interface GpuUse {
  /** Of the device, or of several. */
  name: string;
  /** The head counts as one. */
  layers: number;
  totalLayers: number;
  /** These two are what the process that holds the GPU has taken of the host so far. */
  cpuMs?: number;
  peakMemoryBytes?: number;
}

export function describeGpuUse({ name, layers, totalLayers }: GpuUse): string {
  return `${layers} of ${totalLayers} layers on ${name}`;
}

export const MAX_SEQUENCES = 128;
/** Requests that a server runs at once. It keeps a sequence spare. */
export const MAX_SLOTS = 64;
export const MAX_TOKENS = 2 ** 20;
export const MAX_THREADS = 1024;

/** How to run a variant, as it is stored and sent. An engine refuses what it cannot honour. */
export const SETTINGS = z.object({
  threads: z.int().min(1).max(MAX_THREADS),
  /** Lathe's engine only: for passes of many tokens. Default: `threads`. */
  prompt_threads: z.int().min(1).max(MAX_THREADS).optional(),
  sequences: z.int().min(1).max(MAX_SEQUENCES),
  /** For each sequence. The model's own limit caps it. */
  context_tokens: z.int().min(1).max(2 * MAX_TOKENS),
  /** For all sequences together. Lathe's engine only: the others keep a whole context for each. */
  cache_tokens: z.int().min(1).max(2 * MAX_TOKENS * MAX_SEQUENCES).optional(),
  gpu_layers: z.union([z.int().min(0), z.enum(["auto", "all"])]),
  /** GGUF only. */
  flash_attention: z.boolean().optional(),
  /** GGUF only. */
  cache_type: z.enum(["f32", "f16", "q8_0"]).optional(),
  /** Unasked, the first that can run the file. In what is stored, absent means `firstEngine`. */
  engine: (z.string().max(64) as z.ZodType<EngineName>).optional(),
});
export type FullSettings = z.infer<typeof SETTINGS>;

/** By default: one sequence, and no layer on a GPU. */
export type EngineSettings = Pick<FullSettings, "threads"> & Partial<FullSettings>;

/** For measurements, and for engines that set a whole context aside for each sequence. */
export const DEFAULT_CONTEXT_TOKENS = 4096;

/** Follows the name of a model whose logits hold NaN. */
export const COMPUTES_NAN = "computes NaN, so its weights are damaged or overflow: " +
  "remove it and build it again, at a higher precision if that does not help";

export interface LoadedModel extends AsyncDisposable {
  engine: Engine;
  tokenizer: Tokenizer;
  /** What it was trained for. A generator applies it to every request. */
  task?: Task;
}

/** Refuses a step before it touches the cache, where native code would abort or misread. */
export function checkFeeds(engine: Engine, feeds: readonly Feed[]): void {
  const seen = new Set<number>();
  let stepTokens = 0;
  for (const { sequence, tokens } of feeds) {
    if (!isBelow(sequence, engine.sequences) || seen.has(sequence)) {
      throw new RangeError(`Sequence ${sequence} is fed twice or not below ${engine.sequences}`);
    }
    seen.add(sequence);
    if (!tokens.length) throw new RangeError(`Sequence ${sequence} is fed no tokens`);
    const total = engine.length(sequence) + tokens.length;
    if (total > engine.contextTokens) {
      throw new RangeError(`Cannot fit ${total} tokens in a context of ${engine.contextTokens}`);
    }
    for (const token of tokens) {
      if (!isBelow(token, engine.vocabSize)) {
        throw new RangeError(`Token ${token} is outside the vocabulary of ${engine.vocabSize}`);
      }
    }
    stepTokens += tokens.length;
  }
  if (stepTokens < 1 || stepTokens > engine.stepTokens) {
    throw new RangeError(`A step takes 1 to ${engine.stepTokens} tokens, not ${stepTokens}`);
  }
  if (!engine.cacheTokens) return;
  let total = stepTokens;
  for (let sequence = 0; sequence < engine.sequences; sequence++) total += engine.length(sequence);
  if (total > engine.cacheTokens) {
    throw new RangeError(`Cannot fit ${total} tokens in a cache of ${engine.cacheTokens}`);
  }
}

function isBelow(index: number, limit: number): boolean {
  return Number.isInteger(index) && index >= 0 && index < limit;
}

/** How many of a sequence's first `tokens` tokens a cut or a fork can keep. */
export function keepable(engine: Engine, sequence: number, tokens: number): number {
  return engine.keepable?.(sequence, tokens) ?? tokens;
}

export function logitRows({ tokens, logits }: Feed): number {
  return logits === "all" ? tokens.length : logits === "last" ? 1 : 0;
}

/** Feeds any number of tokens, in as many steps as it takes, and returns the last one's logits. */
export async function prefill(
  engine: Engine,
  sequence: number,
  tokens: readonly number[],
): Promise<Float32Array> {
  for (let start = 0;; start += engine.stepTokens) {
    const chunk = tokens.slice(start, start + engine.stepTokens);
    const last = start + chunk.length === tokens.length;
    const [logits] = await engine.step([{
      sequence,
      tokens: chunk,
      logits: last ? "last" : "none",
    }]);
    if (last) return logits;
  }
}

export function argmax(values: Float32Array): number {
  let best = 0;
  let bestValue = values[0];
  for (let i = 1; i < values.length; i++) {
    if (values[i] > bestValue) bestValue = values[best = i];
  }
  return best;
}
