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
  rope_parameters: z.object({
    full_attention: ROPE_CONFIG.nullish(),
    sliding_attention: ROPE_CONFIG.nullish(),
  }).nullish(),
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

/** Of a multimodal model, only the text model is compiled. */
export const MULTIMODAL_CONFIG = z.object({
  model_type: z.literal("gemma3"),
  text_config: z.looseObject({}).nullish(),
  quantization_config: z.unknown().optional(),
  tie_word_embeddings: z.boolean().optional(),
}).transform(({ text_config, ...outer }) => ({
  ...text_config,
  ...outer,
  model_type: "gemma3_text",
}));
