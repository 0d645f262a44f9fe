// Turns a checkpoint's config.json into a shape, and refuses what a shape cannot say.
import type { z } from "zod";
import { InputError } from "../base/errors.ts";
import type { Fail } from "./config_fields.ts";
import {
  GEMMA3_CONFIG,
  GPT2_CONFIG,
  LLAMA_CONFIG,
  type LlamaConfig,
  MISTRAL_CONFIG,
  MULTIMODAL_CONFIG,
  PHI3_CONFIG,
  QWEN2_CONFIG,
  QWEN3_CONFIG,
  QWEN3_MOE_CONFIG,
  SMOLLM3_CONFIG,
} from "./config_schemas.ts";
import { FAMILIES, type FamilyName } from "./families.ts";
import { type RopeConfig, ropeFromConfig } from "./rope_config.ts";
import type { LayerShape, Shape } from "./transformer.ts";

type Sizes = Omit<Shape, "family">;
type Parse = <T>(schema: z.ZodType<T>) => T;

const READERS: Record<FamilyName, (parse: Parse, fail: Fail) => Sizes> = {
  gpt2: (parse, fail) => gpt2Shape(parse(GPT2_CONFIG), fail),
  llama: (parse, fail) => llamaShape(parse(LLAMA_CONFIG), fail, () => false),
  mistral: (parse, fail) => mistralShape(parse(MISTRAL_CONFIG), fail),
  qwen2: (parse, fail) => qwenShape(parse(QWEN2_CONFIG), fail),
  qwen3: (parse, fail) => qwenShape(parse(QWEN3_CONFIG), fail),
  qwen3_moe: (parse, fail) => qwenMoeShape(parse(QWEN3_MOE_CONFIG), fail),
  gemma3_text: (parse, fail) => gemmaShape(parse(GEMMA3_CONFIG), fail),
  phi3: (parse, fail) => phiShape(parse(PHI3_CONFIG), fail),
  smollm3: (parse, fail) => smolShape(parse(SMOLLM3_CONFIG), fail),
};

const GGUF_ADVICE = "If llama.cpp runs this model, give Lathe its GGUF file instead: " +
  "owner/name-GGUF:BF16 from the Hub, or what llama.cpp's " +
  "`python convert_hf_to_gguf.py FOLDER --outtype bf16` writes";

/** Reads a parsed config.json. `source` names it in errors. */
export function shapeFromConfig(json: unknown, source: string): Shape {
  const config = MULTIMODAL_CONFIG.safeParse(json).data ?? json;
  const family = (config as { model_type?: unknown } | null)?.model_type;
  if (typeof family !== "string" || !Object.hasOwn(FAMILIES, family)) {
    throw new InputError(
      `${source} has the unsupported architecture ${JSON.stringify(family ?? null)} ` +
        `(model_type); Lathe compiles ${Object.keys(FAMILIES).join(", ")}. ${GGUF_ADVICE}`,
    );
  }
  const fail = (fault: string): never => {
    throw new InputError(`Cannot use the config.json of ${source}: ${fault}`);
  };
  const parse: Parse = (schema) => {
    const { data, error } = schema.safeParse(config);
    if (!error) return data;
    const { path, message, code } = error.issues[0];
    return fail(`${path.join(".")}${code === "custom" ? "" : ":"} ${message}`);
  };
  return { family: family as FamilyName, ...READERS[family as FamilyName](parse, fail) };
}

function gpt2Shape(config: z.infer<typeof GPT2_CONFIG>, fail: Fail): Sizes {
  const { n_embd: width, n_head: heads } = config;
  if (width % heads) fail(`n_embd ${width} is not a multiple of n_head ${heads}`);
  return {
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

/** `partial` says that the family's attention heeds `partial_rotary_factor`. */
function llamaShape(
  config: LlamaConfig,
  fail: Fail,
  slides: (layer: number) => boolean,
  partial = false,
): Sizes {
  const heads = config.num_attention_heads;
  const kvHeads = config.num_key_value_heads ?? heads;
  const headWidth = config.head_dim ?? config.hidden_size / heads;
  if (heads % kvHeads) {
    fail(`num_attention_heads ${heads} is not a multiple of num_key_value_heads ${kvHeads}`);
  }
  if (headWidth % 2) fail(`head_dim is ${headWidth}, and rotary positions need an even number`);
  const { layer_types: types, num_hidden_layers: layers } = config;
  if (types && types.length < layers) fail(`layer_types lists ${types.length} of ${layers} layers`);
  const own = config.rope_scaling ?? config.rope_parameters ?? {};
  const share = own.partial_rotary_factor ?? config.partial_rotary_factor ?? 1;
  if (share !== 1 && !partial) fail(`partial_rotary_factor is ${share}, and only 1 is implemented`);
  const contextTokens = config.max_position_embeddings;
  const rope = ropeFromConfig(
    {
      ...own,
      rope_theta: own.rope_theta ?? config.rope_theta,
      partial_rotary_factor: share,
      original_max_position_embeddings: config.original_max_position_embeddings ??
        own.original_max_position_embeddings,
    },
    { headWidth, contextTokens },
    fail,
  );
  return {
    vocabSize: config.vocab_size,
    width: config.hidden_size,
    headWidth,
    contextTokens,
    normEpsilon: config.rms_norm_eps,
    tiedHead: config.tie_word_embeddings,
    rope,
    layers: Array.from({ length: config.num_hidden_layers }, (_, layer) => ({
      heads,
      kvHeads,
      mlpWidth: config.intermediate_size,
      ...(config.sliding_window && slides(layer) ? { windowTokens: config.sliding_window } : {}),
    })),
  };
}

/** Whether a layer slides a window: as `layer_types` says, or else as the family's rule does. */
function slidesIn(
  { layer_types }: Pick<LlamaConfig, "layer_types">,
  layer: number,
  byRule: boolean,
): boolean {
  return layer_types?.[layer] ? layer_types[layer] === "sliding_attention" : byRule;
}

function mistralShape(config: LlamaConfig, fail: Fail): Sizes {
  return llamaShape(config, fail, (layer) => slidesIn(config, layer, true));
}

function qwenShape(config: LlamaConfig, fail: Fail): Sizes {
  const slides = (layer: number) =>
    config.use_sliding_window && slidesIn(config, layer, layer >= config.max_window_layers);
  return llamaShape(config, fail, slides);
}

function qwenMoeShape(config: z.infer<typeof QWEN3_MOE_CONFIG>, fail: Fail): Sizes {
  const [count, used] = [
    config.num_local_experts ?? config.num_experts,
    config.num_experts_per_tok,
  ];
  if (used > count) fail(`num_experts_per_tok is ${used}, and there are ${count} experts`);
  const narrow = { ...config, intermediate_size: config.moe_intermediate_size };
  return {
    ...llamaShape(narrow, fail, () => config.use_sliding_window),
    experts: { count, used },
    denseMlpWidth: config.intermediate_size,
  };
}

function gemmaShape(config: z.infer<typeof GEMMA3_CONFIG>, fail: Fail): Sizes {
  const { full_attention: full, sliding_attention: sliding } = config.rope_parameters ?? {};
  const period = config.sliding_window_pattern;
  // Transformers reads it only where layer_types is missing, and then only as a number.
  if (typeof period !== "number" && !config.layer_types) {
    fail("sliding_window_pattern is not a number: list each layer's attention in layer_types");
  }
  const slides = (layer: number) => slidesIn(config, layer, (layer + 1) % Number(period) > 0);
  const withRope = (rope_scaling: RopeConfig, rope_theta: number) =>
    llamaShape(
      { ...config, hidden_act: null, rope_parameters: null, rope_scaling, rope_theta },
      fail,
      slides,
    );
  const shape = withRope({ ...full, ...config.rope_scaling }, config.rope_theta);
  const { rope } = withRope(sliding ?? {}, config.rope_local_base_freq);
  return {
    ...shape,
    attentionScale: config.query_pre_attn_scalar ** -0.5,
    layers: shape.layers.map((layer, index) => slides(index) ? { ...layer, rope } : layer),
  };
}

function phiShape(config: z.infer<typeof PHI3_CONFIG>, fail: Fail): Sizes {
  const own = config.rope_scaling ?? config.rope_parameters;
  // The first Phi-3 configs called LongRoPE so.
  const misnamed = (own?.rope_type ?? own?.type) === "yarn";
  const rope_scaling = misnamed ? { ...own, rope_type: "longrope" } : own;
  return llamaShape({ ...config, rope_scaling }, fail, () => true, true);
}

function smolShape(config: z.infer<typeof SMOLLM3_CONFIG>, fail: Fail): Sizes {
  // Despite its name, no_rope_layers has 1 for a layer that rotates.
  const rotates = (layer: number) =>
    config.no_rope_layers?.[layer] ?? (layer + 1) % config.no_rope_layer_interval;
  const slides = (layer: number) =>
    slidesIn(config, layer, config.use_sliding_window && !rotates(layer));
  const shape = llamaShape(config, fail, slides);
  const layers = shape.layers.map((layer, index): LayerShape =>
    rotates(index) ? layer : { ...layer, rope: null }
  );
  return { ...shape, layers };
}
