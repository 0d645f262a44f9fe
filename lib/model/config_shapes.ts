// For each family, the shape that its parsed config.json gives.
import type { z } from "zod";
import type { Fail } from "./config_fields.ts";
import type * as schemas from "./config_schemas.ts";
import type { LlamaConfig } from "./config_schemas.ts";
import { type RopeConfig, ropeFromConfig } from "./rope_config.ts";
import { graniteScales, type LayerShape, type Shape } from "./transformer.ts";

export type Sizes = Omit<Shape, "family">;
type Config<Schema> = z.infer<Schema>;
type AnyLayers = Omit<LlamaConfig, "layer_types"> & { layer_types?: string[] | null };

export function gpt2Shape(config: Config<typeof schemas.GPT2_CONFIG>, fail: Fail): Sizes {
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
export function llamaShape(
  config: AnyLayers,
  fail: Fail,
  slides = (_layer: number) => false,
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

export function mistralShape(config: LlamaConfig, fail: Fail): Sizes {
  return llamaShape(config, fail, (layer) => slidesIn(config, layer, true));
}

export function qwenShape(config: LlamaConfig, fail: Fail): Sizes {
  const slides = (layer: number) =>
    config.use_sliding_window && slidesIn(config, layer, layer >= config.max_window_layers);
  return llamaShape(config, fail, slides);
}

export function qwenMoeShape(config: Config<typeof schemas.QWEN3_MOE_CONFIG>, fail: Fail): Sizes {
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

export function gemmaShape(config: Config<typeof schemas.GEMMA3_CONFIG>, fail: Fail): Sizes {
  const { full_attention: full, sliding_attention: sliding } = config.rope_parameters ?? {};
  const period = config.sliding_window_pattern;
  // Transformers reads it only where layer_types is missing, and then only as a number.
  if (typeof period !== "number" && !config.layer_types) {
    fail("sliding_window_pattern is not a number: list each layer's attention in layer_types");
  }
  const slides = (layer: number) => slidesIn(config, layer, (layer + 1) % Number(period) > 0);
  const shape = withTwoRopes({ ...config, hidden_act: null }, fail, slides, [
    { rope_theta: config.rope_theta, ...full, ...config.rope_scaling },
    { rope_theta: config.rope_local_base_freq, ...sliding },
  ]);
  return { ...shape, attentionScale: config.query_pre_attn_scalar ** -0.5 };
}

/** The layers that slide a window rotate in the second way. */
function withTwoRopes(
  config: Omit<AnyLayers, "rope_parameters">,
  fail: Fail,
  slides: (layer: number) => boolean,
  ropes: [full: RopeConfig, sliding: RopeConfig],
): Sizes {
  const [shape, { rope }] = ropes.map((rope_scaling) =>
    llamaShape({ ...config, rope_parameters: null, rope_scaling }, fail, slides)
  );
  const layers = shape.layers.map((layer, index) => slides(index) ? { ...layer, rope } : layer);
  return { ...shape, layers };
}

export function phiShape(config: Config<typeof schemas.PHI3_CONFIG>, fail: Fail): Sizes {
  const own = config.rope_scaling ?? config.rope_parameters;
  // The first Phi-3 configs called LongRoPE so.
  const misnamed = (own?.rope_type ?? own?.type) === "yarn";
  const rope_scaling = misnamed ? { ...own, rope_type: "longrope" } : own;
  return llamaShape({ ...config, rope_scaling }, fail, () => true, true);
}

export function smolShape(config: Config<typeof schemas.SMOLLM3_CONFIG>, fail: Fail): Sizes {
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

function withRecurrence(
  shape: Sizes,
  recurrence: Shape["recurrence"],
  attends: (layer: number) => boolean,
): Sizes {
  const layers = shape.layers.map((layer, index) =>
    attends(index) ? layer : { ...layer, heads: 0, kvHeads: 0 }
  );
  return { ...shape, recurrence, layers };
}

export function qwen35Shape(config: Config<typeof schemas.QWEN3_5_CONFIG>, fail: Fail): Sizes {
  const { linear_num_key_heads: keyHeads, linear_num_value_heads: valueHeads } = config;
  const { linear_key_head_dim: headWidth, layer_types: types } = config;
  if (valueHeads % keyHeads) {
    fail(`linear_num_value_heads ${valueHeads} is not a multiple of the ${keyHeads} key heads`);
  }
  if (config.linear_value_head_dim !== headWidth) {
    fail("linear_value_head_dim is not linear_key_head_dim, and only equal ones are implemented");
  }
  const shape = withRecurrence(
    llamaShape(config, fail, undefined, true),
    { taps: config.linear_conv_kernel_dim, delta: { keyHeads, valueHeads, headWidth } },
    (layer) =>
      types
        ? types[layer] === "full_attention"
        : (layer + 1) % config.full_attention_interval === 0,
  );
  const drafts = config.mtp_num_hidden_layers === 1 && shape.layers.some(({ heads }) => heads);
  return drafts ? { ...shape, draftHead: true } : shape;
}

export function lfm2Shape(config: Config<typeof schemas.LFM2_CONFIG>, fail: Fail): Sizes {
  const { block_ffn_dim_multiplier: multiplier, block_multiple_of: step, layer_types } = config;
  let mlpWidth = config.block_ff_dim ?? config.intermediate_size;
  if (config.block_auto_adjust_ff_dim) {
    mlpWidth = Math.floor(2 * mlpWidth / 3);
    if (multiplier) mlpWidth = step * Math.ceil(Math.floor(multiplier * mlpWidth) / step);
  }
  const shape = llamaShape({
    ...config,
    intermediate_size: mlpWidth,
    rms_norm_eps: config.norm_eps,
    tie_word_embeddings: config.tie_embedding ?? config.tie_word_embeddings,
  }, fail);
  return withRecurrence(
    shape,
    { taps: config.conv_L_cache },
    (layer) =>
      layer_types ? layer_types[layer] !== "conv" : config.full_attn_idxs?.includes(layer) ?? true,
  );
}

export function gemma4Shape(config: Config<typeof schemas.GEMMA4_CONFIG>, fail: Fail): Sizes {
  const { num_hidden_layers: count, hidden_size_per_layer_input: layerInputWidth } = config;
  const { per_layer_config: perLayer, final_logit_softcapping: logitCap, head_dim } = config;
  if (layerInputWidth && config.vocab_size_per_layer_input !== config.vocab_size) {
    fail("vocab_size_per_layer_input is not vocab_size, and only equal ones are implemented");
  }
  const slides = (layer: number) =>
    layer < count - 1 && slidesIn(config, layer, (layer + 1) % 6 > 0);
  const stated = new Map(Object.entries(perLayer ?? {}).map(([at, own]) => [+at, own.head_dim]));
  const widthOf = (layer: number) =>
    stated.get(layer) ?? (perLayer || slides(layer) ? head_dim : config.global_head_dim);
  const { full_attention: full, sliding_attention: sliding } = config.rope_parameters ?? {};
  const ropeOf = (layer: number) =>
    ropeFromConfig(
      slides(layer) ? { rope_theta: 1e4, ...sliding } : {
        rope_theta: 1e6,
        ...full ?? { rope_type: "proportional", partial_rotary_factor: 0.25 },
      },
      { headWidth: widthOf(layer), contextTokens: config.max_position_embeddings },
      fail,
    );
  const unrotated = { rope_parameters: null, rope_scaling: null, per_layer_config: null };
  const shape = llamaShape({ ...config, ...unrotated }, fail, slides);
  const firstSharing = count - config.num_kv_shared_layers;
  const layers = shape.layers.map((own, layer): LayerShape => {
    const headWidth = widthOf(layer);
    const isAsLast = !slides(layer) && headWidth === widthOf(count - 1);
    const attention = { ...own, ...!isAsLast && { headWidth, rope: ropeOf(layer) } };
    if (layer < firstSharing) return attention;
    const cacheOf = shape.layers
      .findLastIndex((_, other) => other < firstSharing && slides(other) === slides(layer));
    if (cacheOf < 0 || widthOf(cacheOf) !== headWidth) {
      fail(`num_kv_shared_layers leaves no layer whose cache layer ${layer} could read`);
    }
    return { ...attention, cacheOf, mlpWidth: own.mlpWidth * (config.use_double_wide_mlp ? 2 : 1) };
  });
  return {
    ...shape,
    headWidth: widthOf(count - 1),
    rope: ropeOf(count - 1),
    attentionScale: 1,
    ...logitCap && { logitCap },
    ...layerInputWidth && { layerInputWidth },
    layers,
  };
}

export function ministralShape(
  config: Config<typeof schemas.MINISTRAL3_CONFIG>,
  fail: Fail,
): Sizes {
  const { llama_4_scaling_beta: strength, original_max_position_embeddings: tokens } =
    config.rope_parameters;
  const shape = llamaShape(config, fail, () => true);
  return { ...shape, ...strength && { temperature: { strength, tokens } } };
}

export function graniteShape(
  config: Omit<Config<typeof schemas.GRANITE_CONFIG>, "layer_types"> & {
    shared_intermediate_size?: number;
  },
  fail: Fail,
): Sizes {
  const intermediate_size = config.shared_intermediate_size ?? config.intermediate_size;
  const shape = llamaShape({ ...config, intermediate_size }, fail);
  const { embedding_multiplier: embedding, residual_multiplier: residual } = config;
  return {
    ...shape,
    ...graniteScales(shape, { embedding, residual, logitDivisor: config.logits_scaling }),
    attentionScale: config.attention_multiplier,
  };
}

export function olmo3Shape(config: Config<typeof schemas.OLMO3_CONFIG>, fail: Fail): Sizes {
  const { full_attention: full, sliding_attention: sliding } = config.rope_parameters ?? {};
  const slides = (layer: number) => slidesIn(config, layer, (layer + 1) % 4 > 0);
  return withTwoRopes(config, fail, slides, [{ ...full, ...config.rope_scaling }, sliding ?? {}]);
}
