// How llama.cpp's loaders read a model's shape from a GGUF file. The facts are from its src/models/.
import type { Role } from "../../model/block.ts";
import { FAMILIES, type Family, type FamilyName, QKV } from "../../model/families.ts";
import { type Rope, yarnDivisors, yarnMagnitude } from "../../model/rope.ts";
import type { LayerShape, Shape } from "../../model/transformer.ts";
import { printable } from "./header.ts";
import { Keys, type ShapeSource, UndescribedError } from "./keys.ts";
import { OWN_KEYS } from "./own_keys.ts";

export const ROPE_TENSORS = {
  plain: "rope_freqs.weight",
  short: "rope_factors_short.weight",
  long: "rope_factors_long.weight",
};

/** LLAMA_MAX_LAYERS. */
const MAX_LAYERS = 512;
const DEFAULT_THETA = 10000;
const BIASED_ROLES: Role[] = [...QKV, "attn_output", "ffn_gate", "ffn_up", "ffn_down"];

export function shapeIn(source: ShapeSource): Shape {
  const name = (Object.keys(FAMILIES) as FamilyName[])
    .find((name) => FAMILIES[name].gguf.architecture === source.architecture);
  if (!name) throw new UndescribedError(`its architecture is ${printable(source.architecture)}`);
  const family = FAMILIES[name];
  const keys = new Keys(source);
  const width = keys.count("embedding_length");
  const own = OWN_KEYS[source.architecture];
  const require = (key: string, value: number) =>
    own?.reads?.includes(key) || keys.require(key, value);
  // Layers that only draft tokens come last.
  const layerCount = keys.count("block_count") - keys.number("nextn_predict_layers", 0);
  if (!Number.isInteger(layerCount) || layerCount < 1 || layerCount > MAX_LAYERS) {
    keys.refuse("block_count");
  }
  const headWidth = keys.count("attention.key_length", width / keys.count("attention.head_count"));
  for (const key of ["value_length", "key_length_swa", "value_length_swa"]) {
    require(`attention.${key}`, headWidth);
  }
  keys.require("attention.causal", true);
  keys.require("embedding_length_out", width);
  for (const key of ["nextn_predict_layers", "final_logit_softcapping"]) require(key, 0);
  const { routesExperts, widthScaleLayers } = family.gguf;
  const experts = routesExperts &&
    { count: keys.count("expert_count"), used: keys.count("expert_used_count") };
  if (!experts) keys.require("expert_count", 0);
  else if (experts.used > experts.count) keys.refuse("expert_used_count");
  else keys.require("expert_used_count", experts.used);
  if (keys.number("expert_group_count", 0) > 1) keys.refuse("expert_group_count");

  const contextTokens = keys.count("context_length");
  const rope = source.dims("position_embd.weight")
    ? undefined
    : ropeIn(source, family, headWidth, contextTokens);
  if (rope) require("rope.dimension_count_swa", rope.width ?? headWidth);
  const layers = Array.from({ length: layerCount }, (_, layer): LayerShape => {
    const allWidth = keys.count("feed_forward_length", undefined, layer);
    const mlpWidth = experts
      ? keys.count("expert_feed_forward_length", allWidth / experts.used, layer)
      : allWidth;
    if (own?.isRecurrent?.(keys, layer)) return { heads: 0, kvHeads: 0, mlpWidth };
    const heads = keys.count("attention.head_count", undefined, layer);
    const kvHeads = keys.count("attention.head_count_kv", heads, layer);
    if (heads % kvHeads) keys.refuse("attention.head_count_kv");
    return { heads, kvHeads, mlpWidth, ...rope && attentionIn(source, family, rope, layer) };
  });
  const biases = BIASED_ROLES.filter((role) =>
    source.dims(`blk.0.${role}.bias`) ?? (QKV.includes(role) && source.dims("blk.0.attn_qkv.bias"))
  );
  const shape: Shape = {
    family: name,
    vocabSize: source.dims("token_embd.weight")?.[0] ?? 1,
    width,
    headWidth,
    contextTokens,
    normEpsilon: keys.number(epsilonKey(family)),
    tiedHead: !source.dims("output.weight"),
    ...rope && { rope },
    ...layerCount === widthScaleLayers && { attentionScale: (width / layers[0].heads) ** -0.5 },
    ...experts && { experts, denseMlpWidth: keys.count("feed_forward_length") },
    ...`${biases}` !== `${family.biases}` && { biases },
    layers,
  };
  return { ...shape, ...own?.read(keys, shape) };
}

export function epsilonKey({ norm }: Family): string {
  return `attention.layer_norm_${norm === "rms" ? "rms_" : ""}epsilon`;
}

/** What sets a layer's attention apart from the model's. */
function attentionIn(
  source: ShapeSource,
  { gguf: { windowPeriod, unrotatedPeriod, oneRopeBase } }: Family,
  { width, theta: base }: Rope,
  layer: number,
): Pick<LayerShape, "windowTokens" | "rope"> {
  if (unrotatedPeriod && (layer + 1) % unrotatedPeriod === 0) return { rope: null };
  if (typeof windowPeriod !== "number") return {};
  const keys = new Keys(source);
  const windowTokens = keys.number("attention.sliding_window", 0);
  if (!windowTokens || !keys.marks("attention.sliding_window_pattern", layer, windowPeriod)) {
    return {};
  }
  if (oneRopeBase) return { windowTokens, rope: { theta: base, ...width && { width } } };
  const theta = keys.number("rope.freq_base_swa", DEFAULT_THETA) ||
    keys.refuse("rope.freq_base_swa");
  const magnitude = keys.number("rope.scaling.attn_factor", 1);
  return {
    windowTokens,
    rope: { theta, ...width && { width }, ...magnitude !== 1 && { magnitude } },
  };
}

function ropeIn(
  source: ShapeSource,
  { gguf }: Family,
  headWidth: number,
  contextTokens: number,
): Rope {
  const keys = new Keys(source);
  const width = keys.count("rope.dimension_count", headWidth);
  if (width % 2 || width > headWidth || (gguf.interleavesHeads && width < headWidth)) {
    keys.refuse("rope.dimension_count");
  }
  const type = source.value("rope.scaling.type") ?? "linear";
  if (!["none", "linear", "yarn", "longrope"].includes(`${type}`)) keys.refuse("rope.scaling.type");
  const theta = keys.number("rope.freq_base", DEFAULT_THETA);
  if (!theta) keys.refuse("rope.freq_base");
  const stated = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  const factor = type !== "none" && stated || 1;
  const originalTokens = keys.number("rope.scaling.original_context_length", 0) || contextTokens;
  const yarn = type === "yarn" ? { factor, originalTokens } : undefined;
  const scaled = yarn ? yarnDivisors(theta, width, yarn) : new Array(width / 2).fill(factor);

  /** With the scaling of the metadata folded in. */
  function divisorsIn(tensor: string): number[] | undefined {
    const divisors = source.floats(tensor);
    if (divisors && (divisors.length !== width / 2 || !divisors.every((each) => each > 0))) {
      throw new UndescribedError(`its ${tensor} is not ${width / 2} positive numbers`);
    }
    return divisors?.map((divisor, pair) => divisor * scaled[pair]);
  }
  const { ropeTensors: read = [] } = gguf;
  const form = read.length > 1 ? type === "longrope" ? "longrope" : "plain" : read[0];
  const own = form && divisorsIn(form === "plain" ? ROPE_TENSORS.plain : ROPE_TENSORS.short);
  const long = form === "longrope" && (divisorsIn(ROPE_TENSORS.long) ?? (own && scaled));
  const magnitude = keys.number("rope.scaling.attn_factor", 1) * (yarn ? yarnMagnitude(factor) : 1);
  return {
    theta,
    ...(own || factor !== 1) && { frequencyDivisors: own ?? scaled },
    ...width < headWidth && { width },
    ...magnitude !== 1 && { magnitude },
    ...long && { long: { aboveTokens: originalTokens, frequencyDivisors: long } },
    ...yarn && !own && { yarn },
  };
}
