// The sizes of published models, for tests and benchmarks that do without their weights.

export const QWEN3_5_2B = {
  model_type: "qwen3_5_text",
  vocab_size: 248320,
  hidden_size: 2048,
  intermediate_size: 6144,
  num_hidden_layers: 24,
  num_attention_heads: 8,
  num_key_value_heads: 2,
  linear_num_key_heads: 16,
  linear_num_value_heads: 16,
  max_position_embeddings: 262144,
  rope_parameters: { rope_type: "default", rope_theta: 1e7, partial_rotary_factor: 0.25 },
  tie_word_embeddings: true,
  mtp_num_hidden_layers: 1,
};

export const GEMMA4_E2B = {
  model_type: "gemma4_text",
  hidden_size: 1536,
  intermediate_size: 6144,
  num_hidden_layers: 35,
  num_attention_heads: 8,
  num_key_value_heads: 1,
  layer_types: Array.from(
    { length: 35 },
    (_, layer) => layer % 5 < 4 ? "sliding_attention" : "full_attention",
  ),
  num_kv_shared_layers: 20,
  use_double_wide_mlp: true,
  final_logit_softcapping: 30,
};
