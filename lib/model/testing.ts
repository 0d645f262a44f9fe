import { join } from "node:path";
import { shapeFromConfig } from "./config.ts";
import { writeSyntheticCheckpoint } from "./synthetic.ts";
import type { Shape } from "./transformer.ts";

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
  qwen3_5: {
    ...LLAMA,
    model_type: "qwen3_5_text",
    num_hidden_layers: 3,
    layer_types: ["linear_attention", "full_attention", "linear_attention"],
    head_dim: 32,
    mtp_num_hidden_layers: 1,
    linear_conv_kernel_dim: 4,
    linear_key_head_dim: 16,
    linear_value_head_dim: 16,
    linear_num_key_heads: 2,
    linear_num_value_heads: 6,
    rope_parameters: {
      rope_type: "default",
      rope_theta: 1000,
      partial_rotary_factor: 0.25,
      mrope_section: [2, 1, 1],
    },
    tie_word_embeddings: true,
  },
  gemma4: {
    ...LLAMA,
    model_type: "gemma4_text",
    num_hidden_layers: 4,
    intermediate_size: 96,
    layer_types: ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
    sliding_window: 8,
    head_dim: 16,
    global_head_dim: 32,
    num_kv_shared_layers: 2,
    use_double_wide_mlp: true,
    vocab_size_per_layer_input: 320,
    hidden_size_per_layer_input: 32,
    final_logit_softcapping: 4.5,
    rope_parameters: {
      full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25, rope_theta: 1e3 },
      sliding_attention: { rope_type: "default", rope_theta: 100 },
    },
  },
  lfm2: {
    ...LLAMA,
    model_type: "lfm2",
    num_hidden_layers: 3,
    layer_types: ["conv", "full_attention", "conv"],
    conv_L_cache: 3,
    norm_eps: 1e-5,
    rope_theta: 1e6,
    block_auto_adjust_ff_dim: true,
    block_ffn_dim_multiplier: 1.1,
    block_multiple_of: 32,
  },
  // The recorded text is longer than the original context, so its last queries grow.
  ministral3: {
    ...LLAMA,
    model_type: "ministral3",
    pad_token_id: null,
    head_dim: 32,
    rope_parameters: {
      rope_type: "yarn",
      rope_theta: 1000,
      factor: 6.4,
      original_max_position_embeddings: 40,
      mscale: 1,
      mscale_all_dim: 1,
      llama_4_scaling_beta: 0.3,
    },
  },
  granite: {
    ...LLAMA,
    model_type: "granitemoehybrid",
    layer_types: ["attention", "attention"],
    position_embedding_type: "rope",
    num_local_experts: 0,
    num_experts_per_tok: 0,
    // llama.cpp's converter wants the sizes of the Mamba layers, though there are none.
    ...{ mamba_n_groups: 1, mamba_expand: 2, mamba_d_conv: 4, mamba_d_state: 16, mamba_n_heads: 2 },
    shared_intermediate_size: 192,
    tie_word_embeddings: true,
    rms_norm_eps: 0.01,
    embedding_multiplier: 3,
    residual_multiplier: 0.25,
    attention_multiplier: 0.4,
    logits_scaling: 2,
  },
  olmo3: {
    ...LLAMA,
    model_type: "olmo3",
    num_hidden_layers: 4,
    sliding_window: 8,
    eos_token_id: 319,
    rope_theta: 5e5,
    rms_norm_eps: 1e-5,
    rope_scaling: { rope_type: "yarn", factor: 4, original_max_position_embeddings: 64 },
  },
};

export type TinyName = keyof typeof TINY_CONFIGS;
export const TINY_NAMES = Object.keys(TINY_CONFIGS) as TinyName[];

/** The tiny models whose shape passes a test. */
export function tinyNames(passes: (shape: Shape) => unknown): TinyName[] {
  return TINY_NAMES.filter((name) => passes(shapeFromConfig(TINY_CONFIGS[name], name)));
}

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
