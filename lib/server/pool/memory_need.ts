// The most memory that a served model takes, and the slots and context that make it fit.
import { sum } from "../../math/stats.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings } from "../../runtimes/engine.ts";
import type { ModelFacts } from "../../store/facts.ts";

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
const CACHE_VALUE_BYTES = { f32: 4, f16: 2, q8_0: 34 / 32 };
const LEAST_CONTEXT_TOKENS = 512;

type Settings = Partial<Pick<EngineSettings, "sequences" | "context_tokens" | "cache_type">> & {
  engine?: string;
};

/** With every context full. `models` are a model and its draft, which share a process. */
export function memoryNeed(models: readonly ModelFacts[], settings: Settings): number {
  const { sequences = 1, context_tokens = DEFAULT_CONTEXT_TOKENS, engine = "lathe" } = settings;
  return PROCESS_BYTES + Math.ceil(sum(models.map(({ bytes, precision, runtime, decoder }, at) => {
    const isOwn = engine === "lathe" && runtime === "gguf";
    const weights = isOwn ? bytes : bytes * OTHER_ENGINES.weightsFactor + OTHER_ENGINES.bytes;
    if (!decoder) return 2 * weights + ENCODER_BYTES;
    const isExact = runtime === "onnx" || (isOwn && ["f32", "bf16"].includes(precision));
    const cacheType = (at ? undefined : settings.cache_type) ?? (isExact ? "f32" : "f16");
    const cells = sequences * Math.min(context_tokens, decoder.contextTokens);
    return weights + VOCABULARY_BYTES_PER_TOKEN * decoder.vocabSize +
      cells * decoder.cacheValues * CACHE_VALUE_BYTES[cacheType];
  })));
}

export interface Size {
  slots: number;
  contextTokens: number;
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
