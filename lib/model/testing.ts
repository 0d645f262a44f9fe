import { join } from "node:path";
import { writeSyntheticCheckpoint } from "./synthetic.ts";

const LLAMA = {
  vocab_size: 320,
  hidden_size: 64,
  intermediate_size: 192,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  max_position_embeddings: 256,
};

/** Between them these use every option of every family. */
export const TINY_CONFIGS = {
  gpt2: {
    model_type: "gpt2",
    vocab_size: 320,
    n_embd: 128,
    n_head: 4,
    n_layer: 3,
    n_positions: 256,
  },
  llama: { ...LLAMA, model_type: "llama", tie_word_embeddings: true },
  llama3: {
    ...LLAMA,
    model_type: "llama",
    rope_theta: 500,
    rope_scaling: {
      rope_type: "llama3",
      factor: 8,
      low_freq_factor: 1,
      high_freq_factor: 4,
      original_max_position_embeddings: 64,
    },
  },
  mistral: { ...LLAMA, model_type: "mistral", sliding_window: 16 },
  qwen2: { ...LLAMA, model_type: "qwen2", rope_theta: 1e6, tie_word_embeddings: true },
  qwen3: { ...LLAMA, model_type: "qwen3", head_dim: 32 },
};

export type TinyName = keyof typeof TINY_CONFIGS;
export const TINY_NAMES = Object.keys(TINY_CONFIGS) as TinyName[];

/** Writes a tiny seeded checkpoint under `parent`, and returns its folder. */
export async function tinyCheckpoint(parent: string, name: TinyName = "gpt2"): Promise<string> {
  const folder = join(parent, `tiny-${name}`);
  await writeSyntheticCheckpoint(folder, TINY_CONFIGS[name]);
  return folder;
}

export interface TinyReference {
  text: string;
  tokens: number[];
  /** Keyed by position. */
  logits: Record<string, number[]>;
  perplexity: number;
}

/** What Transformers computes for a tiny checkpoint; testdata/record.py wrote it. */
export async function tinyReference(name: TinyName): Promise<TinyReference> {
  const path = new URL("testdata/tiny_reference.json", import.meta.url);
  return JSON.parse(await Deno.readTextFile(path))[name];
}
