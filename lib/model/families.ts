export interface Family {
  /** How the checkpoint names and lays out its tensors and its config. */
  layout: "gpt2" | "llama";
  norm: "layer" | "rms";
  /** `gelu` is the tanh approximation. `swiglu` has a gate matrix. */
  mlp: "gelu" | "swiglu";
  qkvBias: boolean;
  /** Biases on the attention output and the MLP. */
  otherBias: boolean;
  /** An RMS norm on each query and key head. */
  qkNorm: boolean;
  ggufArchitecture: string;
  /** llama.cpp rotates adjacent pairs for this architecture, so Q and K rows are interleaved. */
  ggufPermutesQk: boolean;
}

const LLAMA: Family = {
  layout: "llama",
  norm: "rms",
  mlp: "swiglu",
  qkvBias: false,
  otherBias: false,
  qkNorm: false,
  ggufArchitecture: "llama",
  ggufPermutesQk: true,
};

const GPT2: Family = {
  layout: "gpt2",
  norm: "layer",
  mlp: "gelu",
  qkvBias: true,
  otherBias: true,
  qkNorm: false,
  ggufArchitecture: "gpt2",
  ggufPermutesQk: false,
};

/** Keyed by `model_type` in config.json. */
export const FAMILIES = {
  gpt2: GPT2,
  llama: LLAMA,
  mistral: LLAMA,
  qwen2: { ...LLAMA, qkvBias: true, ggufArchitecture: "qwen2", ggufPermutesQk: false },
  qwen3: { ...LLAMA, qkNorm: true, ggufArchitecture: "qwen3", ggufPermutesQk: false },
} satisfies Record<string, Family>;

export type FamilyName = keyof typeof FAMILIES;
