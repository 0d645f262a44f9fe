// For each family, the fields of config.json that change the arithmetic, and their defaults.
import { z } from "zod";
import { only, positive, size } from "./config_fields.ts";
import { ROPE_CONFIG } from "./rope_config.ts";

const MAX_LAYERS = 1024;
export const MAX_EXPERTS = 512;

const COMMON = {
  quantization_config: only(),
  attn_logit_softcapping: only(),
  final_logit_softcapping: only(),
  is_encoder_decoder: only(false),
  add_cross_attention: only(false),
  is_causal: only(true),
  per_layer_config: z.object({}).strict().nullish(),
  kv_sharing_modes: only(),
  attention_chunk_size: only(),
  pruned_heads: z.object({}).strict().nullish(),
};

// Defaults are those of the config classes in Transformers, which omits them when it saves.
export const GPT2_CONFIG = z.object({
  ...COMMON,
  vocab_size: size.default(50257),
  n_embd: size.default(768),
  n_head: size.default(12),
  n_layer: size.max(MAX_LAYERS).default(12),
  n_inner: size.nullish(),
  n_positions: size.default(1024),
  layer_norm_epsilon: positive.default(1e-5),
  tie_word_embeddings: z.boolean().default(true),
  activation_function: only("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
  scale_attn_weights: only(true),
  scale_attn_by_inverse_layer_idx: only(false),
});

export const LLAMA_CONFIG = z.object({
  ...COMMON,
  vocab_size: size,
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: size.max(MAX_LAYERS),
  num_attention_heads: size,
  num_key_value_heads: size.nullish(),
  head_dim: size.nullish(),
  max_position_embeddings: size.default(2048),
  rms_norm_eps: positive.default(1e-6),
  tie_word_embeddings: z.boolean().default(false),
  rope_theta: positive.default(10000),
  rope_scaling: ROPE_CONFIG.nullish(),
  rope_parameters: ROPE_CONFIG.nullish(),
  sliding_window: size.nullable().default(4096),
  use_sliding_window: z.boolean().default(false),
  max_window_layers: z.number().int().default(28),
  layer_types: z.array(z.enum(["full_attention", "sliding_attention"])).nullish(),
  hidden_act: only("silu", "swish"),
  attention_bias: only(false),
  mlp_bias: only(false),
  original_max_position_embeddings: size.nullish(),
  partial_rotary_factor: positive.max(1).nullish(),
  rope_interleaved: only(false),
  use_mrope: only(false),
});
export type LlamaConfig = z.infer<typeof LLAMA_CONFIG>;

export const MISTRAL_CONFIG = LLAMA_CONFIG.extend({
  num_key_value_heads: size.nullable().default(8),
  max_position_embeddings: size.default(131072),
});

export const QWEN2_CONFIG = LLAMA_CONFIG.extend({ max_position_embeddings: size.default(32768) });

export const QWEN3_CONFIG = QWEN2_CONFIG.extend({
  head_dim: size.nullish().transform((width) => width ?? 128),
});

export const QWEN3_MOE_CONFIG = LLAMA_CONFIG.extend({
  intermediate_size: size.default(6144),
  num_key_value_heads: size.default(4),
  max_position_embeddings: size.default(32768),
  moe_intermediate_size: size.default(768),
  num_experts: size.max(MAX_EXPERTS).default(128),
  num_local_experts: size.max(MAX_EXPERTS).optional(),
  num_experts_per_tok: size.default(8),
  norm_topk_prob: only(true).prefault(false),
  decoder_sparse_step: only(1),
  mlp_only_layers: z.array(z.unknown()).max(0, "dense layers among experts are not implemented")
    .nullish(),
});

const ROPE_BY_LAYER_TYPE = z.object({
  full_attention: ROPE_CONFIG.nullish(),
  sliding_attention: ROPE_CONFIG.nullish(),
}).nullish();

export const GEMMA3_CONFIG = LLAMA_CONFIG.extend({
  vocab_size: size.default(262208),
  hidden_size: size.default(2304),
  intermediate_size: size.default(9216),
  num_hidden_layers: size.max(MAX_LAYERS).default(26),
  num_attention_heads: size.default(8),
  num_key_value_heads: size.default(4),
  head_dim: size.default(256),
  max_position_embeddings: size.default(131072),
  tie_word_embeddings: z.boolean().default(true),
  query_pre_attn_scalar: positive.default(256),
  sliding_window_pattern: z.union([size, z.array(z.unknown()), z.null()]).default(6),
  rope_theta: positive.default(1e6),
  rope_local_base_freq: positive.default(10000),
  rope_parameters: ROPE_BY_LAYER_TYPE,
  // Transformers reads only the second.
  hidden_act: z.unknown().optional(),
  hidden_activation: only("gelu_pytorch_tanh", "gelu_new"),
  use_bidirectional_attention: only(false),
});

export const PHI3_CONFIG = LLAMA_CONFIG.extend({
  max_position_embeddings: size.default(4096),
  original_max_position_embeddings: size.default(4096),
  rms_norm_eps: positive.default(1e-5),
  sliding_window: size.nullable().default(null),
});

export const SMOLLM3_CONFIG = LLAMA_CONFIG.extend({
  num_key_value_heads: size.nullable().default(4),
  max_position_embeddings: size.default(32768),
  tie_word_embeddings: z.boolean().default(true),
  rope_theta: positive.default(2e6),
  sliding_window: size.nullable().default(null),
  no_rope_layers: z.array(z.union([z.number(), z.boolean()])).nullish(),
  no_rope_layer_interval: size.default(4),
});

export const QWEN3_5_CONFIG = QWEN2_CONFIG.extend({
  num_key_value_heads: size.default(4),
  head_dim: size.default(256),
  partial_rotary_factor: positive.max(1).default(0.25),
  layer_types: z.array(z.enum(["full_attention", "linear_attention"])).nullish(),
  full_attention_interval: size.default(4),
  linear_conv_kernel_dim: size.default(4),
  linear_key_head_dim: size.default(128),
  linear_value_head_dim: size.default(128),
  linear_num_key_heads: size.default(16),
  linear_num_value_heads: size.default(32),
  mtp_num_hidden_layers: z.number().nullish(),
  attn_output_gate: only(true),
});

export const GEMMA4_CONFIG = GEMMA3_CONFIG.extend({
  vocab_size: size.default(262144),
  num_hidden_layers: size.max(MAX_LAYERS).default(30),
  sliding_window: size.default(512),
  global_head_dim: size.default(512),
  per_layer_config: z.record(z.string(), z.strictObject({ head_dim: size.optional() })).nullish(),
  final_logit_softcapping: positive.nullish(),
  // It concerns only the tokens of images.
  use_bidirectional_attention: only(false, "vision"),
  vocab_size_per_layer_input: size.default(262144),
  hidden_size_per_layer_input: size.or(z.literal(0)).nullable().default(256),
  num_kv_shared_layers: size.or(z.literal(0)).default(0),
  use_double_wide_mlp: z.boolean().default(false),
  attention_k_eq_v: only(false),
  enable_moe_block: only(false),
});

export const LFM2_CONFIG = LLAMA_CONFIG.extend({
  intermediate_size: size.default(12288),
  block_ff_dim: size.optional(),
  block_auto_adjust_ff_dim: z.boolean().default(true),
  block_ffn_dim_multiplier: positive.nullable().default(1),
  block_multiple_of: size.default(256),
  num_key_value_heads: size.default(8),
  max_position_embeddings: size.default(128000),
  norm_eps: positive.default(1e-5),
  rope_theta: positive.default(1e6),
  tie_word_embeddings: z.boolean().default(true),
  tie_embedding: z.boolean().optional(),
  layer_types: z.array(z.enum(["full_attention", "conv"])).nullish(),
  full_attn_idxs: z.array(z.number()).nullish(),
  conv_L_cache: size.default(3),
  conv_bias: only(false),
});

export const MINISTRAL3_CONFIG = MISTRAL_CONFIG.extend({
  head_dim: size.nullable().default(128),
  max_position_embeddings: size.default(262144),
  rms_norm_eps: positive.default(1e-5),
  sliding_window: size.nullable().default(null),
  rope_parameters: ROPE_CONFIG.extend({
    llama_4_scaling_beta: z.number().min(0),
    original_max_position_embeddings: size,
  }),
});

export const GRANITE_CONFIG = LLAMA_CONFIG.extend({
  embedding_multiplier: positive.default(1),
  residual_multiplier: positive.default(1),
  attention_multiplier: positive.default(1),
  logits_scaling: positive.default(1),
});

export const GRANITE_HYBRID_CONFIG = GRANITE_CONFIG.extend({
  layer_types: z.array(z.enum(["attention", "full_attention"], "Mamba layers are not implemented")),
  num_local_experts: only(0).prefault(8),
  shared_intermediate_size: size.default(1024),
  position_embedding_type: z.literal("rope", "only rope is implemented"),
});

export const OLMO2_CONFIG = LLAMA_CONFIG.extend({ rms_norm_eps: positive.default(1e-5) });

export const OLMO3_CONFIG = OLMO2_CONFIG.extend({
  rope_theta: positive.default(5e5),
  rope_parameters: ROPE_BY_LAYER_TYPE,
});

/** By a multimodal model's type: that of its text model, and whether it ties its tables by default. */
const TEXT_MODELS = {
  gemma3: { model_type: "gemma3_text" },
  gemma4: { model_type: "gemma4_text" },
  qwen3_5: { model_type: "qwen3_5_text" },
  lfm2_vl: { model_type: "lfm2" },
  mistral3: { model_type: "mistral", tie_word_embeddings: true },
};

/** Of a multimodal model, only the text model is compiled. */
export const MULTIMODAL_CONFIG = z.object({
  model_type: z.enum(Object.keys(TEXT_MODELS) as (keyof typeof TEXT_MODELS)[]),
  text_config: z.looseObject({}).nullish(),
  quantization_config: z.unknown().optional(),
  tie_word_embeddings: z.boolean().optional(),
}).transform(({ model_type, text_config, ...outer }) => ({
  ...TEXT_MODELS[model_type],
  ...text_config,
  ...outer,
}));
