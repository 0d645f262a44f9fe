// The most memory that a served model takes, and the slots and context that make it fit.
import { sum } from "../../math/stats.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings } from "../../runtimes/engine.ts";
import { PAGE_TOKENS } from "../../runtimes/native/abi.ts";
import { mostTokens } from "../../runtimes/native/cache_size.ts";
import { headCopyBytes } from "../../runtimes/native/head_copy.ts";
import type { ModelFacts } from "../../store/facts.ts";
import { DEFAULT_MAX_QUEUE } from "../limits.ts";

const MIB = 2 ** 20;
/** The HTTP process, with its queues and the answers that it keeps. */
export const SERVER_BYTES = 224 * MIB;
/** Deno, Lathe's code, grammars and a step's buffers. */
const PROCESS_BYTES = 144 * MIB;
/** The tokenizer, the sorted vocabulary of the grammars, and rows of logits. */
const VOCABULARY_BYTES_PER_TOKEN = 2000;
/** An encoder's tokenizer and activations. */
const ENCODER_BYTES = 96 * MIB;
/** Other engines hold some matrices twice, and keep larger buffers. */
const OTHER_ENGINES = { weightsFactor: 1.5, bytes: 96 * MIB };
/** Lathe's engine has scales beside its values, and rounds its pages up. */
const CACHE_VALUE_BYTES = {
  own: { f32: 4.125, f16: 2.125, q8_0: 1.125 },
  other: { f32: 4, f16: 2, q8_0: 34 / 32 },
};
/** A sequence keeps five recurrent states in f32, and a log of about one more. */
const STATE_BYTES_PER_VALUE = 6 * 4;
/** Beyond the usual context, for each waiting choice's list of tokens. */
const QUEUE_BYTES_PER_TOKEN = 8 * DEFAULT_MAX_QUEUE;
/** Unasked, a pool grows only while its model takes at most this share of the room. */
const GROWTH_SHARE = 1 / 4;
const LEAST_CONTEXT_TOKENS = 512;

type Settings = Partial<EngineSettings>;

export function sharesPool({ runtime, decoder }: ModelFacts, { engine = "lathe" }: Settings) {
  return !!decoder && runtime === "gguf" && engine === "lathe";
}

/** With its cache full. `models` are a model and its draft, which share a process. */
export function memoryNeed(models: readonly ModelFacts[], settings: Settings): number {
  const { sequences = 1, context_tokens = DEFAULT_CONTEXT_TOKENS, engine = "lathe" } = settings;
  return PROCESS_BYTES + Math.ceil(sum(models.map(({ bytes, precision, runtime, decoder }, at) => {
    const isOwn = engine === "lathe" && runtime === "gguf";
    const weights = isOwn ? bytes : bytes * OTHER_ENGINES.weightsFactor + OTHER_ENGINES.bytes;
    if (!decoder) return 2 * weights + ENCODER_BYTES;
    const isExact = runtime === "onnx" || (isOwn && ["f32", "bf16"].includes(precision));
    const cacheType = (at ? undefined : settings.cache_type) ?? (isExact ? "f32" : "f16");
    const context = Math.min(context_tokens, decoder.contextTokens);
    const pool = isOwn
      ? (settings.cache_tokens ?? Infinity) + (sequences + 1) * PAGE_TOKENS
      : Infinity;
    const cells = Math.min(pool, sequences * context);
    const headCopy = isOwn ? headCopyBytes(decoder) : 0;
    return weights + headCopy + VOCABULARY_BYTES_PER_TOKEN * decoder.vocabSize +
      STATE_BYTES_PER_VALUE * decoder.stateValues * sequences +
      QUEUE_BYTES_PER_TOKEN * Math.max(0, context - DEFAULT_CONTEXT_TOKENS) +
      cells * decoder.cacheValues * CACHE_VALUE_BYTES[isOwn ? "own" : "other"][cacheType];
  })));
}

export interface Size {
  slots: number;
  contextTokens: number;
  /** Of a pool that the slots share. */
  cacheTokens?: number;
}

/**
 * The same room as one pool, which any of the wanted slots may fill, and more where there is plenty.
 *
 * @param wanted With the longest context that the model may have.
 */
export function pooled(
  apart: Size,
  wanted: Size,
  roomBytes: number,
  bytesOf: (size: Size) => number,
): Size {
  const sized = (cacheTokens: number) => (
    { ...wanted, contextTokens: Math.min(wanted.contextTokens, cacheTokens), cacheTokens }
  );
  const mostBytes = Math.max(bytesOf(apart), GROWTH_SHARE * roomBytes);
  const most = (wanted.slots + 1) * wanted.contextTokens;
  const least = Math.min(apart.contextTokens, wanted.contextTokens);
  const size = sized(mostTokens(least, most, (tokens) => bytesOf(sized(tokens)) <= mostBytes));
  return bytesOf(size) <= Math.max(mostBytes, roomBytes) ? size : apart;
}

/**
 * Slots are given up to leave half of the room to other models, and the context only to fit at all.
 * If nothing fits, it gives the smallest.
 *
 * @param fixed What the user asked for, which stays.
 */
export function sizeWithin(
  roomBytes: number,
  wanted: Size,
  fixed: Partial<Size>,
  bytesOf: (size: Size) => number,
): Size {
  const sized = (slots: number, contextTokens = wanted.contextTokens) => ({
    slots: fixed.slots ?? Math.min(slots, wanted.slots),
    contextTokens: fixed.contextTokens ?? contextTokens,
  });
  const smaller = [sized(2), sized(1)];
  for (let tokens = wanted.contextTokens >> 1; tokens >= LEAST_CONTEXT_TOKENS; tokens >>= 1) {
    smaller.push(sized(1, tokens));
  }
  const usual = sized(wanted.slots);
  // Where the caches are a small part of it, fewer slots would gain nothing.
  const isCheap = bytesOf(usual) <= Math.min(roomBytes, 1.1 * bytesOf(sized(2)));
  if (isCheap || bytesOf(usual) <= roomBytes / 2) return usual;
  return smaller.find((size) => bytesOf(size) <= roomBytes) ?? smaller.at(-1)!;
}
