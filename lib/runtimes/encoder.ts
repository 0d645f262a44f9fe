// Runs an encoder's GGUF file, on Lathe's engine where that can, and else on llama.cpp.
import { InputError } from "../base/errors.ts";
import { noteOnce } from "../base/progress.ts";
import type { EncoderEngine, EncoderOptions, Sequence } from "./encoder_engine.ts";
import type { EngineSettings } from "./engine.ts";
import type { GgufFile } from "./gguf/file.ts";
import { loadNativeEncoder, whyNotNativeEncoder } from "./native/encoder.ts";

/** A pass takes a whole text, and its memory grows with the longest that it must be ready for. */
const DEFAULT_CONTEXT_TOKENS = 2048;
const MAX_PASS_SEQUENCES = 64;

export type EncoderSettings = Pick<EngineSettings, "threads" | "engine" | "context_tokens">;

export interface Encoder extends Disposable {
  engine: "lathe" | "llama.cpp";
  width: number;
  vocabSize: number;
  /** The most tokens of one sequence. */
  contextTokens: number;
  /**
   * For each sequence its pooled vector, or with no pooling a row for each token. One call at a
   * time. Lathe's engine blocks the thread, and gives a sequence the same bits in any batch.
   */
  encode(sequences: readonly Sequence[]): Promise<Float32Array[]>;
}

export async function encoderEngineFor(
  file: GgufFile,
  asked?: EngineSettings["engine"],
): Promise<Encoder["engine"]> {
  if (asked === "llama.cpp") return asked;
  const reason = asked === "onnxruntime"
    ? "encoders are served from GGUF files"
    : await whyNotNativeEncoder(file);
  if (!reason) return "lathe";
  if (asked) throw new InputError(`The ${asked} engine cannot run ${file.paths[0]}: ${reason}`);
  noteOnce(`Using llama.cpp, and not the lathe engine: ${reason}`);
  return "llama.cpp";
}

export async function loadEncoder(
  file: GgufFile,
  pooling: EncoderOptions["pooling"],
  { threads, engine: asked, context_tokens = DEFAULT_CONTEXT_TOKENS }: EncoderSettings,
): Promise<Encoder> {
  const engine = await encoderEngineFor(file, asked);
  const contextTokens = Math.min(context_tokens, file.number("context_length") ?? Infinity);
  const options = { threads, pooling, contextTokens, maxSequences: MAX_PASS_SEQUENCES };
  const loaded: EncoderEngine = engine === "lathe"
    ? await loadNativeEncoder(file, options)
    : await (await import("./llama_cpp/encoder.ts")).loadLlamaEncoder(file, options);
  const { width, vocabSize } = loaded;
  return {
    engine,
    width,
    vocabSize,
    contextTokens,
    async encode(sequences) {
      const passes: Sequence[][] = [];
      let room = 0;
      for (const sequence of sequences) {
        const { length } = sequence.tokens;
        if (!length || length > contextTokens) {
          throw new RangeError(`A sequence has ${length} tokens, and not 1 to ${contextTokens}`);
        }
        if (length > room || passes.at(-1)!.length === MAX_PASS_SEQUENCES) {
          passes.push([]);
          room = contextTokens;
        }
        passes.at(-1)!.push(sequence);
        room -= length;
      }
      const results = [];
      for (const pass of passes) results.push(...await loaded.pass(pass));
      return results;
    },
    [Symbol.dispose]: () => loaded[Symbol.dispose](),
  };
}
