// How an encoder is used to embed or to rank, and how a GGUF file keeps that.
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { POOLING, type Pooling } from "../runtimes/encoder_engine.ts";
import type { Metadata } from "../runtimes/gguf/encode.ts";
import type { GgufFile } from "../runtimes/gguf/file.ts";

/** JSON, for what GGUF has no keys for. */
const USAGE_KEY = "lathe.encoder.usage";
/** The two layers of a reranker's classifier, by their names among a variant's heads. */
export const RANKING_HEADS = { hidden: "cls", score: "cls.output" };

const STORED = z.object({
  /** Whether its vectors are scaled to length 1. */
  normalizes: z.boolean(),
  /** sentence-transformers reads only so many of a text's tokens, its frame included. */
  readTokens: z.int().positive().optional(),
  /** Goes before every text, or before a reranker's query. */
  prompt: z.string(),
  /** For a reranker: the activation after each layer of its classifier. */
  ranking: z.object({
    hidden: z.enum(["tanh", "relu"]),
    score: z.enum(["identity", "sigmoid", "tanh"]),
  }).optional(),
});

export type Usage = z.infer<typeof STORED> & { pooling: Pooling };
export type Ranking = NonNullable<Usage["ranking"]>;

export function usageMetadata({ pooling, ...rest }: Usage): Metadata {
  return {
    "bert.pooling_type": ["u32", POOLING[pooling]],
    [USAGE_KEY]: ["string", JSON.stringify(rest)],
  };
}

/** Undefined for a language model. */
export function usageOf(file: GgufFile): Usage | undefined {
  const type = file.number("pooling_type");
  if (!type && !file.architecture.includes("bert")) return undefined;
  const pooling = (Object.keys(POOLING) as Pooling[]).find((each) =>
    POOLING[each] === (type || POOLING.mean)
  );
  if (!pooling || file.tensors.some(({ name }) => name === "cls.output.weight")) {
    throw new InputError(
      `${file.paths[0]} ranks or classifies texts, and Lathe serves such a model only from its ` +
        "checkpoint: name that instead",
    );
  }
  const stored = file.metadata.get(USAGE_KEY);
  // llama-server normalizes too.
  const rest = stored ? STORED.parse(JSON.parse(`${stored}`)) : { normalizes: true, prompt: "" };
  return { pooling, ...rest };
}

/** Whether the model tells the two texts of a pair apart. */
export function hasTokenTypes({ metadata }: GgufFile): boolean {
  return Number(metadata.get("tokenizer.ggml.token_type_count")) > 1;
}
