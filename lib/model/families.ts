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
    /** Roles that share a module lie in it one after another. `*` is the number of an expert. */
    modules: Partial<Record<Role, string>>;
    /** Layers' matrices are stored as `[inputs, outputs]`. */
    transposed?: true;
    /** A norm's weight is stored less one. */
    normsFromZero?: true;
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
    /**
     * By default, all layers but every so-manyth slide a window, and have a plain rotation of their
     * own. `ignored` loaders want the window stated, and do not apply it.
     */
    windowPeriod?: number | "ignored";
    /** Every so-manyth layer does not rotate. */
    unrotatedPeriod?: number;
    /** With so many layers, it scales attention as if the heads added up to the width. */
    widthScaleLayers?: number;
    routesExperts?: true;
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

/** Llama's checkpoints, with other names for some modules. */
function renamed(modules: Family["checkpoint"]["modules"]): Family["checkpoint"] {
  return { ...LLAMA.checkpoint, modules: { ...LLAMA.checkpoint.modules, ...modules } };
}

const GEMMA3: Family = {
  ...LLAMA,
  activation: "gelu",
  headNorms: true,
  postNorms: true,
  scalesEmbedding: true,
  checkpoint: {
    ...renamed({
      post_attention_norm: "post_attention_layernorm",
      ffn_norm: "pre_feedforward_layernorm",
      post_ffw_norm: "post_feedforward_layernorm",
    }),
    normsFromZero: true,
  },
  gguf: { architecture: "gemma3", anyHeadCount: true, windowPeriod: 6, widthScaleLayers: 62 },
};

const PHI3: Family = {
  ...LLAMA,
  checkpoint: renamed({
    ...fused(QKV, "self_attn.qkv_proj"),
    ...fused(["ffn_gate", "ffn_up"], "mlp.gate_up_proj"),
  }),
  gguf: {
    architecture: "phi3",
    modules: { ...fused(QKV, "attn_qkv"), ffn_gate: "ffn_up" },
    ropeTensors: ["longrope"],
    windowPeriod: "ignored",
  },
};

const QWEN3_MOE: Family = {
  ...LLAMA,
  headNorms: true,
  checkpoint: renamed({
    ffn_gate_inp: "mlp.gate",
    ffn_gate: "mlp.experts.*.gate_proj",
    ffn_up: "mlp.experts.*.up_proj",
    ffn_down: "mlp.experts.*.down_proj",
  }),
  gguf: {
    architecture: "qwen3moe",
    modules: { ffn_gate: "ffn_gate_exps", ffn_up: "ffn_up_exps", ffn_down: "ffn_down_exps" },
    anyHeadCount: true,
    routesExperts: true,
  },
};

const ROWS = {
  gpt2: GPT2,
  llama: LLAMA,
  mistral: LLAMA,
  qwen2: { ...LLAMA, biases: QKV, gguf: { architecture: "qwen2" } },
  qwen3: { ...LLAMA, headNorms: true, gguf: { architecture: "qwen3", anyHeadCount: true } },
  qwen3_moe: QWEN3_MOE,
  gemma3_text: GEMMA3,
  phi3: PHI3,
  smollm3: {
    ...LLAMA,
    gguf: {
      architecture: "smollm3",
      interleavesHeads: true,
      anyHeadCount: true,
      unrotatedPeriod: 4,
    },
  },
} satisfies Record<string, Family>;

export type FamilyName = keyof typeof ROWS;

/** Keyed by `model_type` in config.json. */
export const FAMILIES: Record<FamilyName, Family> = ROWS;
