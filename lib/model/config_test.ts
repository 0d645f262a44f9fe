import assert from "node:assert/strict";
import { shapeFromConfig } from "./config.ts";
import { TINY_CONFIGS } from "./testing.ts";
import { modelSpec, parameterCount } from "./transformer.ts";

const attentions = (config) =>
  modelSpec(shapeFromConfig(config, "m")).sublayers.filter(({ kind }) => kind === "attention");

// The sizes in each model's published config.json.
const GEMMA_3_4B = {
  model_type: "gemma3",
  text_config: {
    model_type: "gemma3_text",
    hidden_size: 2560,
    intermediate_size: 10240,
    num_hidden_layers: 34,
    rope_scaling: { factor: 8, rope_type: "linear" },
    sliding_window: 1024,
  },
  vision_config: { model_type: "siglip_vision_model", hidden_size: 1152 },
};
const PHI_4_MINI = {
  model_type: "phi3",
  vocab_size: 200064,
  hidden_size: 3072,
  intermediate_size: 8192,
  num_hidden_layers: 32,
  num_attention_heads: 24,
  num_key_value_heads: 8,
  partial_rotary_factor: 0.75,
  tie_word_embeddings: true,
};
const SMOLLM3_3B = {
  model_type: "smollm3",
  vocab_size: 128256,
  hidden_size: 2048,
  intermediate_size: 11008,
  num_hidden_layers: 36,
  num_attention_heads: 16,
};
const QWEN3_30B_A3B = {
  model_type: "qwen3_moe",
  vocab_size: 151936,
  hidden_size: 2048,
  num_hidden_layers: 48,
  num_attention_heads: 32,
  head_dim: 128,
  mlp_only_layers: [],
  norm_topk_prob: true,
};

Deno.test("real models' configs give their published numbers of parameters", () => {
  for (
    const [config, count] of [
      [{ model_type: "gpt2" }, 124_439_808],
      [GEMMA_3_4B, 3_880_263_168],
      [PHI_4_MINI, 3_836_021_760],
      [SMOLLM3_3B, 3_075_098_624],
      [QWEN3_30B_A3B, 30_532_122_624],
    ]
  ) assert.equal(parameterCount(shapeFromConfig(config, "m")), count);
});

Deno.test("Gemma 3 scales the rotation of its global layers only", () => {
  const layers = attentions(GEMMA_3_4B).slice(4, 7)
    .map(({ windowTokens, rope }) => [windowTokens, rope.theta, rope.frequencyDivisors?.[0]]);
  assert.deepEqual(layers, [[1024, 1e4, undefined], [undefined, 1e6, 8], [1024, 1e4, undefined]]);
});

Deno.test("configs as Transformers 4 and 5 save them give the same shape", () => {
  const { gemma3, phi3, qwen3_moe, yarn } = TINY_CONFIGS;
  const layer_types = ["sliding_attention", "full_attention", "sliding_attention"];
  for (
    const [old, dropped, added] of [
      [gemma3, ["rope_scaling", "rope_local_base_freq", "sliding_window_pattern"], {
        layer_types,
        rope_parameters: {
          full_attention: { rope_type: "linear", factor: 8, rope_theta: 1e6 },
          sliding_attention: { rope_type: "default", rope_theta: 100 },
        },
      }],
      [phi3, ["rope_scaling", "partial_rotary_factor"], {
        rope_parameters: { ...phi3.rope_scaling, type: "su", partial_rotary_factor: 0.75 },
      }],
      [qwen3_moe, ["num_experts"], { num_local_experts: 6 }],
      [yarn, ["rope_scaling"], { rope_parameters: { ...yarn.rope_scaling, rope_theta: 1e4 } }],
    ]
  ) {
    const kept = Object.entries(old).filter(([field]) => !dropped.includes(field));
    const saved = { ...Object.fromEntries(kept), ...added };
    assert.deepEqual(shapeFromConfig(saved, "m"), shapeFromConfig(old, "m"));
  }
});
