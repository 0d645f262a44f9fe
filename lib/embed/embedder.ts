// Loads an embedding model. Checkpoints and GGUF files both run on llama.cpp.
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import { InputError, messageOf } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { wholeTensors } from "../model/safetensors.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { openWholeGguf } from "../runtimes/gguf/file.ts";
import { type Encoder, loadEncoder } from "../runtimes/llama_cpp/encoder.ts";
import { writeBertGguf } from "./bert.ts";
import type { EmbedderTarget, SentenceTransformer } from "./target.ts";

/** A pass takes a whole text, and its memory grows with the longest that it must be ready for. */
const DEFAULT_CONTEXT_TOKENS = 2048;

export interface Embedder extends Omit<Encoder, "tokenizer"> {
  /** The most tokens of one input, and of one call of `encode`. */
  contextTokens: number;
  normalizes: boolean;
  /** The special tokens that go around every text. */
  frame: { before: number[]; after: number[] };
  /** Without the frame. */
  tokenize(text: string): number[];
}

export async function loadEmbedder(
  target: EmbedderTarget,
  { threads, context_tokens = DEFAULT_CONTEXT_TOKENS }: EngineSettings,
): Promise<Embedder> {
  const { model, path, normalizes, checkpoint } = target;
  const load = async (gguf: string) => {
    const file = await openWholeGguf(gguf);
    const contextTokens = Math.min(context_tokens, file.number("context_length") ?? Infinity);
    return { ...await loadEncoder(file, { threads, contextTokens }), contextTokens };
  };
  const own = checkpoint && await checkpointTokenizer(path, checkpoint);
  const encoder = checkpoint ? await withGguf(model, checkpoint, load) : await load(path);
  const { encode, framed } = own ?? encoder.tokenizer();
  const [word, inFrame] = [encode("a"), framed("a")];
  const start = inFrame.indexOf(word[0]);
  const frame = { before: inFrame.slice(0, start), after: inFrame.slice(start + word.length) };
  return { ...encoder, normalizes, frame, tokenize: encode };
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

async function checkpointTokenizer(folder: string, { prompt, lowercases }: SentenceTransformer) {
  const path = join(folder, "tokenizer.json");
  const json = await readJson(path) as object;
  let tokenizer: Tokenizer;
  try {
    tokenizer = new Tokenizer(json, {});
  } catch (error) {
    throw new InputError(`Cannot use ${path}: ${messageOf(error)}`);
  }
  const ids = (add_special_tokens: boolean) => (text: string) => {
    const whole = (prompt + text).trim();
    return tokenizer.encode(lowercases ? whole.toLowerCase() : whole, { add_special_tokens }).ids;
  };
  return { encode: ids(false), framed: ids(true) };
}
