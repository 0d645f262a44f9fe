import { transpose } from "../math/matrix.ts";
import { FAMILIES } from "./families.ts";
import type { Shape, TensorSpec } from "./transformer.ts";

/** Where a checkpoint keeps one of our tensors. */
export interface Source {
  /** Without the base model's prefix, which checkpoints may or may not have. */
  name: string;
  dims: number[];
  /** Cuts our tensor out of the stored one. */
  extract(stored: Float32Array): Float32Array;
}

export const BASE_PREFIX = { gpt2: "transformer.", llama: "model." };

const MODULES: Record<"gpt2" | "llama", Record<string, string>> = {
  gpt2: {
    blk: "h",
    token_embd: "wte",
    position_embd: "wpe",
    attn_norm: "ln_1",
    attn_q: "attn.c_attn",
    attn_k: "attn.c_attn",
    attn_v: "attn.c_attn",
    attn_output: "attn.c_proj",
    ffn_norm: "ln_2",
    ffn_up: "mlp.c_fc",
    ffn_down: "mlp.c_proj",
    output_norm: "ln_f",
    output: "lm_head",
  },
  llama: {
    blk: "layers",
    token_embd: "embed_tokens",
    attn_norm: "input_layernorm",
    attn_q: "self_attn.q_proj",
    attn_k: "self_attn.k_proj",
    attn_v: "self_attn.v_proj",
    attn_q_norm: "self_attn.q_norm",
    attn_k_norm: "self_attn.k_norm",
    attn_output: "self_attn.o_proj",
    ffn_norm: "post_attention_layernorm",
    ffn_gate: "mlp.gate_proj",
    ffn_up: "mlp.up_proj",
    ffn_down: "mlp.down_proj",
    output_norm: "norm",
    output: "lm_head",
  },
};

export function sourceOf(shape: Shape, spec: TensorSpec): Source {
  const { layout } = FAMILIES[shape.family];
  const parts = spec.name.split(".");
  const name = parts.map((part) => MODULES[layout][part] ?? part).join(".");
  // GPT-2 stores matrices as [inputs, outputs], with Q, K and V side by side.
  const third = layout === "gpt2" ? ["attn_q", "attn_k", "attn_v"].indexOf(parts[2]) : -1;
  const [outputs, inputs] = spec.dims;
  const [first, storedOutputs] = third < 0 ? [0, outputs] : [third * outputs, 3 * outputs];
  if (layout === "gpt2" && spec.kind === "matrix") {
    return {
      name,
      dims: [inputs, storedOutputs],
      extract: (stored) => transpose(stored.subarray(first), inputs, outputs, storedOutputs),
    };
  }
  if (third < 0) return { name, dims: spec.dims, extract: (stored) => stored };
  return { name, dims: [storedOutputs], extract: (stored) => stored.slice(first, first + outputs) };
}
