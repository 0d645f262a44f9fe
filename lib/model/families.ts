import type { Mlp, NormSpec, Role } from "./block.ts";

/** What all models of one architecture share. */
export interface Family {
  norm: NormSpec["type"];
  activation: Mlp["activation"];
  gated: boolean;
  /** The matrices that have a bias. */
  biases: Role[];
  /** An RMS norm on each query and key head. */
  headNorms?: true;
  /** A norm on what each sublayer adds to the residual stream. */
  postNorms?: true;
  /** Embeddings are multiplied by the square root of the width. */
  scalesEmbedding?: true;
  checkpoint: {
    /** Before all names but the head's, in most checkpoints. */
    prefix: string;
    layers: string;
    /** Roles that share a module lie in it one after another. */
    modules: Partial<Record<Role, string>>;
    /** Layers' matrices are stored as `[inputs, outputs]`. */
    transposed?: true;
  };
  /** What llama.cpp's loader expects. */
  gguf: {
    architecture: string;
    /** Where a module's name is not its role. Roles that share one lie in it one after another. */
    modules?: Partial<Record<Role, string>>;
    /** It rotates adjacent channels, so the halves of each head of Q and K are interleaved. */
    interleavesHeads?: true;
    /** All heads together need not be as wide as the model. */
    anyHeadCount?: true;
    /** The tensors of rotary frequency divisors that it reads. */
    ropeTensors?: ("plain" | "longrope")[];
  };
}

export const QKV: Role[] = ["attn_q", "attn_k", "attn_v"];
export const fused = (roles: Role[], module: string) =>
  Object.fromEntries(roles.map((role) => [role, module]));

const LLAMA: Family = {
  norm: "rms",
  activation: "silu",
  gated: true,
  biases: [],
  checkpoint: {
    prefix: "model.",
    layers: "layers",
    modules: {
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
  },
  gguf: {
    architecture: "llama",
    interleavesHeads: true,
    anyHeadCount: true,
    ropeTensors: ["plain", "longrope"],
  },
};

const GPT2: Family = {
  norm: "layer",
  activation: "gelu",
  gated: false,
  biases: [...QKV, "attn_output", "ffn_up", "ffn_down"],
  checkpoint: {
    prefix: "transformer.",
    layers: "h",
    modules: {
      token_embd: "wte",
      position_embd: "wpe",
      attn_norm: "ln_1",
      ...fused(QKV, "attn.c_attn"),
      attn_output: "attn.c_proj",
      ffn_norm: "ln_2",
      ffn_up: "mlp.c_fc",
      ffn_down: "mlp.c_proj",
      output_norm: "ln_f",
      output: "lm_head",
    },
    transposed: true,
  },
  gguf: { architecture: "gpt2", modules: fused(QKV, "attn_qkv") },
};

const ROWS = {
  gpt2: GPT2,
  llama: LLAMA,
  mistral: LLAMA,
  qwen2: { ...LLAMA, biases: QKV, gguf: { architecture: "qwen2" } },
  qwen3: { ...LLAMA, headNorms: true, gguf: { architecture: "qwen3", anyHeadCount: true } },
} satisfies Record<string, Family>;

export type FamilyName = keyof typeof ROWS;

/** Keyed by `model_type` in config.json. */
export const FAMILIES: Record<FamilyName, Family> = ROWS;
