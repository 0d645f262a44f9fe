import type { Mlp, NormSpec, Role } from "./block.ts";

/** What all models of one architecture share. */
export interface Family {
  norm: NormSpec["type"];
  activation: Mlp["activation"];
  gated: boolean;
  /** The matrices that have a bias. */
  biases: Role[];
  /** An RMS norm on each query and key head, or on all heads at once. */
  headNorms?: true | "all";
  normalizesValues?: true;
  gatesAttention?: true;
  /** Sublayers read the residual stream as it is. */
  noInputNorms?: true;
  /** A norm on what each sublayer adds to the residual stream. */
  postNorms?: true;
  /** Each layer ends by multiplying the residual stream by a learned number. */
  layerGains?: true;
  /** Embeddings are multiplied by the square root of the width. */
  scalesEmbedding?: true;
  checkpoint: {
    /** Before all names but the head's, in most checkpoints. */
    prefix: string;
    layers: string;
    /** Holds the attention and MLP of a draft head. */
    draftLayer?: string;
    /** Roles that share a module lie in it one after another. `*` is the number of an expert. */
    modules: Partial<Record<Role, string>>;
    /** Tensors that are no module's `weight` or `bias`. */
    parameters?: Partial<Record<Role, string>>;
    /** Layers' matrices are stored as `[inputs, outputs]`. */
    transposed?: true;
    /** A norm's weight is stored less one, but for that of a delta rule's heads. */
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
    /** Layers that slide keep the model's base of rotation. */
    oneRopeBase?: true;
    /** Every so-manyth layer does not rotate. */
    unrotatedPeriod?: number;
    /** With so many layers, it scales attention as if the heads added up to the width. */
    widthScaleLayers?: number;
    routesExperts?: true;
    /** Layers may differ in the width of their MLP. */
    unevenMlps?: true;
    /** It does not take the token table for the head. */
    needsHead?: true;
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

const GEMMA4: Family = {
  ...GEMMA3,
  normalizesValues: true,
  layerGains: true,
  checkpoint: {
    ...renamed({
      ...GEMMA3.checkpoint.modules,
      per_layer_token_embd: "embed_tokens_per_layer",
      per_layer_model_proj: "per_layer_model_projection",
      per_layer_proj_norm: "per_layer_projection_norm",
      inp_gate: "per_layer_input_gate",
      proj: "per_layer_projection",
      post_norm: "post_per_layer_input_norm",
    }),
    parameters: { layer_output_scale: "layer_scalar" },
  },
  gguf: {
    architecture: "gemma4",
    anyHeadCount: true,
    ropeTensors: ["plain"],
    windowPeriod: 6,
    unevenMlps: true,
  },
};

const QWEN3_5: Family = {
  ...LLAMA,
  headNorms: true,
  gatesAttention: true,
  checkpoint: {
    ...renamed({
      attn_qkv: "linear_attn.in_proj_qkv",
      attn_gate: "linear_attn.in_proj_z",
      ssm_alpha: "linear_attn.in_proj_a",
      ssm_beta: "linear_attn.in_proj_b",
      ssm_conv1d: "linear_attn.conv1d",
      ssm_norm: "linear_attn.norm",
      ssm_out: "linear_attn.out_proj",
      "nextn.enorm": "mtp.pre_fc_norm_embedding",
      "nextn.hnorm": "mtp.pre_fc_norm_hidden",
      "nextn.eh_proj": "mtp.fc",
      "nextn.shared_head_norm": "mtp.norm",
    }),
    draftLayer: "mtp.layers.0",
    parameters: { ssm_a: "linear_attn.A_log", ssm_dt: "linear_attn.dt_bias" },
    normsFromZero: true,
  },
  gguf: {
    architecture: "qwen35",
    anyHeadCount: true,
    modules: { ffn_norm: "post_attention_norm" },
  },
};

const LFM2: Family = {
  ...LLAMA,
  headNorms: true,
  checkpoint: renamed({
    "attn_norm": "operator_norm",
    "attn_q_norm": "self_attn.q_layernorm",
    "attn_k_norm": "self_attn.k_layernorm",
    "attn_output": "self_attn.out_proj",
    "shortconv.in_proj": "conv.in_proj",
    "shortconv.conv": "conv.conv",
    "shortconv.out_proj": "conv.out_proj",
    "ffn_norm": "ffn_norm",
    "ffn_gate": "feed_forward.w1",
    "ffn_up": "feed_forward.w3",
    "ffn_down": "feed_forward.w2",
    "output_norm": "embedding_norm",
  }),
  gguf: { architecture: "lfm2", modules: { output_norm: "token_embd_norm" } },
};

const GRANITE: Family = { ...LLAMA, gguf: { ...LLAMA.gguf, architecture: "granite" } };

const OLMO: Family = {
  ...LLAMA,
  headNorms: "all",
  noInputNorms: true,
  postNorms: true,
  checkpoint: renamed({
    post_attention_norm: "post_attention_layernorm",
    post_ffw_norm: "post_feedforward_layernorm",
  }),
  gguf: { architecture: "olmo2", windowPeriod: 4, oneRopeBase: true, needsHead: true },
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
  qwen3_5_text: QWEN3_5,
  gemma4_text: GEMMA4,
  lfm2: LFM2,
  ministral3: { ...LLAMA, gguf: { ...LLAMA.gguf, architecture: "mistral3" } },
  granite: GRANITE,
  // Granite 4.0 has this type even where it has neither experts nor Mamba layers.
  granitemoehybrid: {
    ...GRANITE,
    checkpoint: renamed({
      ...fused(["ffn_gate", "ffn_up"], "shared_mlp.input_linear"),
      ffn_down: "shared_mlp.output_linear",
    }),
  },
  olmo2: OLMO,
  olmo3: OLMO,
} satisfies Record<string, Family>;

export type FamilyName = keyof typeof ROWS;

/** Keyed by `model_type` in config.json. */
export const FAMILIES: Record<FamilyName, Family> = ROWS;
