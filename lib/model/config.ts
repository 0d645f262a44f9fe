import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { FAMILIES, type FamilyName } from "./families.ts";
import type { Rope } from "./rope.ts";
import type { Shape } from "./transformer.ts";

const MAX_LAYERS = 1024;
const size = z.number().int().positive().max(2 ** 24);
const positive = z.number().positive();

/** A field that changes the arithmetic, of which only the given values are implemented. */
function only(...values: (string | number | boolean)[]) {
  const allowed = values.length ? `only ${values.join(" or ")} is` : "it is not";
  return z.unknown().refine((value) => value == null || values.includes(value as string), {
    error: ({ input }) => `is ${JSON.stringify(input)?.slice(0, 60)}, and ${allowed} implemented`,
  }).optional();
}

const COMMON = {
  quantization_config: only(),
  attn_logit_softcapping: only(),
  final_logit_softcapping: only(),
  is_encoder_decoder: only(false),
  add_cross_attention: only(false),
  is_causal: only(true),
  pruned_heads: z.object({}).strict().nullish(),
};

// Defaults are those of the config classes in Transformers, which omits them when it saves.
const GPT2_CONFIG = z.object({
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

const ROPE_TYPE = only("default", "linear", "llama3");
const ROPE_CONFIG = z.object({
  rope_type: ROPE_TYPE,
  type: ROPE_TYPE,
  rope_theta: positive.optional(),
  factor: positive.optional(),
  low_freq_factor: positive.optional(),
  high_freq_factor: positive.optional(),
  original_max_position_embeddings: size.optional(),
  partial_rotary_factor: only(1),
});

const LLAMA_CONFIG = z.object({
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
  partial_rotary_factor: only(1),
  rope_interleaved: only(false),
  use_mrope: only(false),
});

/** Reads a parsed config.json. `source` names it in errors. */
export function shapeFromConfig(config: unknown, source: string): Shape {
  const family = (config as { model_type?: unknown } | null)?.model_type;
  if (typeof family !== "string" || !Object.hasOwn(FAMILIES, family)) {
    throw new InputError(
      `${source} has the unsupported architecture ${JSON.stringify(family ?? null)} ` +
        `(model_type); Lathe compiles ${Object.keys(FAMILIES).join(", ")}`,
    );
  }
  const fail = (fault: string): never => {
    throw new InputError(`Cannot use the config.json of ${source}: ${fault}`);
  };
  const parse = <T>(schema: z.ZodType<T>): T => {
    const { data, error } = schema.safeParse(config);
    if (!error) return data;
    const { path, message, code } = error.issues[0];
    return fail(`${path.join(".")}${code === "custom" ? "" : ":"} ${message}`);
  };
  return family === "gpt2"
    ? gpt2Shape(parse(GPT2_CONFIG), fail)
    : llamaShape(family as FamilyName, parse(LLAMA_CONFIG), fail);
}

type Fail = (fault: string) => never;

function gpt2Shape(config: z.infer<typeof GPT2_CONFIG>, fail: Fail): Shape {
  const { n_embd: width, n_head: heads } = config;
  if (width % heads) fail(`n_embd ${width} is not a multiple of n_head ${heads}`);
  return {
    family: "gpt2",
    vocabSize: config.vocab_size,
    width,
    headWidth: width / heads,
    contextTokens: config.n_positions,
    normEpsilon: config.layer_norm_epsilon,
    tiedHead: config.tie_word_embeddings,
    layers: Array.from({ length: config.n_layer }, () => ({
      heads,
      kvHeads: heads,
      mlpWidth: config.n_inner ?? 4 * width,
    })),
  };
}

function llamaShape(family: FamilyName, config: z.infer<typeof LLAMA_CONFIG>, fail: Fail): Shape {
  const heads = config.num_attention_heads;
  const kvHeads = config.num_key_value_heads ?? heads;
  const headWidth = config.head_dim ?? (family === "qwen3" ? 128 : config.hidden_size / heads);
  if (heads % kvHeads) {
    fail(`num_attention_heads ${heads} is not a multiple of num_key_value_heads ${kvHeads}`);
  }
  if (headWidth % 2) fail(`head_dim is ${headWidth}, and rotary positions need an even number`);
  const slides = (layer: number) => {
    if (family === "mistral") return true;
    if (family === "llama" || !config.use_sliding_window) return false;
    const type = config.layer_types?.[layer];
    return type ? type === "sliding_attention" : layer >= config.max_window_layers;
  };
  return {
    family,
    vocabSize: config.vocab_size,
    width: config.hidden_size,
    headWidth,
    contextTokens: config.max_position_embeddings,
    normEpsilon: config.rms_norm_eps,
    tiedHead: config.tie_word_embeddings,
    rope: rope(
      config.rope_scaling ?? config.rope_parameters ?? {},
      config.rope_theta,
      headWidth,
      fail,
    ),
    layers: Array.from({ length: config.num_hidden_layers }, (_, layer) => ({
      heads,
      kvHeads,
      mlpWidth: config.intermediate_size,
      ...(config.sliding_window && slides(layer) ? { windowTokens: config.sliding_window } : {}),
    })),
  };
}

function rope(
  config: z.infer<typeof ROPE_CONFIG>,
  defaultTheta: number,
  headWidth: number,
  fail: Fail,
): Rope {
  const theta = config.rope_theta ?? defaultTheta;
  const type = config.rope_type ?? config.type ?? "default";
  if (type === "default") return { theta };
  const need = (field: keyof typeof config) =>
    (config[field] as number | undefined) ?? fail(`${type} rope scaling needs ${field}`);
  const factor = need("factor");
  const frequencyDivisors = Array.from({ length: headWidth / 2 }, (_, pair) => {
    if (type === "linear") return factor;
    // Llama 3 slows the long waves by `factor`, keeps the short ones, and blends between.
    const [low, high] = [need("low_freq_factor"), need("high_freq_factor")];
    const wavelengthTokens = 2 * Math.PI * theta ** (2 * pair / headWidth);
    const turns = need("original_max_position_embeddings") / wavelengthTokens;
    const kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    return 1 / ((1 - kept) / factor + kept);
  });
  return { theta, frequencyDivisors };
}
