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
  yarn: {
    ...LLAMA,
    model_type: "qwen2",
    rope_scaling: { rope_type: "yarn", factor: 4, original_max_position_embeddings: 64 },
  },
  qwen3_moe: {
    ...LLAMA,
    model_type: "qwen3_moe",
    moe_intermediate_size: 32,
    num_experts: 6,
    num_experts_per_tok: 2,
    norm_topk_prob: true,
  },
  gemma3: {
    ...LLAMA,
    model_type: "gemma3_text",
    num_hidden_layers: 3,
    head_dim: 32,
    query_pre_attn_scalar: 48,
    sliding_window: 8,
    sliding_window_pattern: 2,
    rope_local_base_freq: 100,
    rope_scaling: { rope_type: "linear", factor: 8 },
  },
  // The recorded text is longer than the original context, so the long factors apply.
  phi3: {
    ...LLAMA,
    model_type: "phi3",
    pad_token_id: null,
    partial_rotary_factor: 0.75,
    original_max_position_embeddings: 32,
    rope_scaling: {
      type: "longrope",
      short_factor: [1, 1.1, 1.2, 1.3, 1.4, 1.5],
      long_factor: [1.5, 2, 3, 5, 7, 8],
    },
  },
  smollm3: { ...LLAMA, model_type: "smollm3", pad_token_id: null, num_hidden_layers: 4 },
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
