// Loads an embedding model. Checkpoints and GGUF files both run on llama.cpp.
import { wholeTensors } from "../model/safetensors.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { openWholeGguf } from "../runtimes/gguf/file.ts";
import { type Encoder, loadEncoder } from "../runtimes/llama_cpp/encoder.ts";
import { writeBertGguf } from "./bert.ts";
import type { EmbedderTarget, SentenceTransformer } from "./target.ts";
import { checkpointTokenizer, ggufTokenizer } from "./tokenizer.ts";

/** A pass takes a whole text, and its memory grows with the longest that it must be ready for. */
const DEFAULT_CONTEXT_TOKENS = 2048;

export interface Embedder extends Omit<Encoder, "tokenizer"> {
  /** The most tokens of one input, and of one call of `encode`. */
  contextTokens: number;
  /** sentence-transformers reads only so many of a text's tokens, its frame included. */
  readTokens?: number;
  normalizes: boolean;
  /** The special tokens that go around every text. */
  frame: { before: number[]; after: number[] };
  /** Without the frame. */
  tokenize(text: string): Promise<number[]>;
}

export async function loadEmbedder(
  target: EmbedderTarget,
  { threads, context_tokens = DEFAULT_CONTEXT_TOKENS }: EngineSettings,
): Promise<Embedder> {
  const { model, path, normalizes, checkpoint } = target;
  const load = async (gguf: string) => {
    const file = await openWholeGguf(gguf);
    const contextTokens = Math.min(context_tokens, file.number("context_length") ?? Infinity);
    return { file, ...await loadEncoder(file, { threads, contextTokens }), contextTokens };
  };
  const own = checkpoint && await checkpointTokenizer(path, checkpoint);
  const { file, ...encoder } = await (checkpoint ? withGguf(model, checkpoint, load) : load(path));
  const tokenize = own ?? ggufTokenizer(file, encoder);
  const [word, inFrame] = [await tokenize("a"), await tokenize("a", true)];
  const start = inFrame.indexOf(word[0]);
  const frame = { before: inFrame.slice(0, start), after: inFrame.slice(start + word.length) };
  return { ...encoder, normalizes, readTokens: checkpoint?.readTokens, frame, tokenize };
}

/** Converting takes about as long as hashing the weights would, so nothing is kept. */
async function withGguf<T>(
  model: string,
  checkpoint: SentenceTransformer,
  use: (path: string) => Promise<T>,
): Promise<T> {
  const path = await Deno.makeTempFile({ prefix: "lathe-", suffix: ".gguf" });
  try {
    writeBertGguf(path, { model, ...checkpoint }, await wholeTensors(checkpoint.weightPaths));
    return await use(path);
  } finally {
    await Deno.remove(path);
  }
}
