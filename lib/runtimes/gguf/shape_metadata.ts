// States a model's shape in GGUF's keys, and refuses one that llama.cpp would compute otherwise.
import { InputError } from "../../base/errors.ts";
import type { Attention } from "../../model/block.ts";
import { FAMILIES, type Family } from "../../model/families.ts";
import { type Rope, ropeTables, yarnMagnitude } from "../../model/rope.ts";
import { modelSpec, type Shape, tensorSpecs } from "../../model/transformer.ts";
import type { Metadata } from "./encode.ts";
import type { Value } from "./header.ts";
import { UndescribedError } from "./keys.ts";
import { OWN_KEYS } from "./own_keys.ts";
import { epsilonKey, ROPE_TENSORS, shapeIn } from "./shape.ts";
import { storedAs } from "./storage.ts";

export interface StatedShape {
  metadata: Metadata;
  /** Divisors of rotary frequencies, by the name of their tensor. */
  ropeTensors: Map<string, number[]>;
  /** Multiplies the norm of each query head, since no key holds the scale of attention. */
  queryGain: number;
}

/** Where the loader slides no window, the context ends with it, since there is no need to till then. */
export function statedContext({ family, layers, contextTokens }: Shape): number {
  if (typeof FAMILIES[family].gguf.windowPeriod === "number") return contextTokens;
  return Math.min(contextTokens, ...layers.map((layer) => layer.windowTokens ?? Infinity));
}

export function stateShape(shape: Shape): StatedShape {
  const { layers, width, headWidth, rope, experts } = shape;
  const family = FAMILIES[shape.family];
  const { architecture, anyHeadCount, unevenMlps, needsHead } = family.gguf;
  const refuse = (what: string): never => {
    throw new InputError(`llama.cpp's ${architecture} loader ${what}`);
  };
  const { heads, kvHeads, mlpWidth } = layers.find(({ heads }) => heads) ??
    refuse("needs a layer of attention");
  const mlpWidths = layers.map((layer) => layer.mlpWidth);
  const mlpsDiffer = mlpWidths.some((each) => each !== mlpWidth);
  const uneven = (layer: Shape["layers"][0]) =>
    layer.heads && (layer.heads !== heads || layer.kvHeads !== kvHeads);
  if (layers.some(uneven) || (mlpsDiffer && !unevenMlps)) {
    refuse("needs all layers to have one shape");
  }
  if (needsHead && shape.tiedHead) refuse("needs a head that is not tied to the token table");
  if (heads * headWidth !== width && !anyHeadCount) {
    refuse(`needs heads that add up to the width ${width}, not ${heads} of ${headWidth}`);
  }
  const contextTokens = statedContext(shape);
  const ropeTensors = ropeTensorsOf(rope);
  const entries: Metadata = {
    "context_length": ["u32", contextTokens],
    "vocab_size": ["u32", shape.vocabSize],
    "embedding_length": ["u32", width],
    "block_count": ["u32", layers.length],
    "feed_forward_length": ["u32", shape.denseMlpWidth ?? (mlpsDiffer ? mlpWidths : mlpWidth)],
    "attention.head_count": ["u32", heads],
    "attention.head_count_kv": ["u32", kvHeads],
    "attention.key_length": ["u32", headWidth],
    "attention.value_length": ["u32", headWidth],
    [epsilonKey(family)]: ["f32", shape.normEpsilon],
    ...rope && ropeEntries(rope, headWidth, family),
    ...windowEntries(shape, family),
    "expert_count": experts && ["u32", experts.count],
    "expert_used_count": experts && ["u32", experts.used],
    "expert_feed_forward_length": experts && ["u32", mlpWidth],
    ...OWN_KEYS[architecture]?.state(shape),
  };

  const loaded = attentionsOf(asLoaded(shape, entries, ropeTensors, refuse));
  const wanted = attentionsOf(shape);
  const reach = ({ windowTokens = Infinity }: Attention) => Math.min(windowTokens, contextTokens);
  wanted.forEach((own, index) => {
    const [{ layer }, other] = [own, loaded[index]];
    if (own.cacheOf !== other.cacheOf || own.headWidth !== other.headWidth) {
      refuse(`has no such heads or shared cache as layer ${layer}'s`);
    }
    if (reach(own) !== reach(other)) refuse(`has no such window as layer ${layer}'s`);
    if (!rotateAlike(own, other, contextTokens)) {
      refuse(`has no such rope scaling or rotation as layer ${layer}'s`);
    }
  });
  const keyed = Object.entries(entries).map(([key, entry]) => [`${architecture}.${key}`, entry]);
  const queryGain = wanted[0].scale / loaded[0].scale;
  return { metadata: Object.fromEntries(keyed), ropeTensors, queryGain };
}

/** The shape that llama.cpp would read from a file with these keys. */
function asLoaded(
  shape: Shape,
  entries: Metadata,
  ropeTensors: StatedShape["ropeTensors"],
  refuse: (what: string) => never,
): Shape {
  const stored = tensorSpecs(shape).map((spec) => storedAs(shape, spec));
  try {
    return shapeIn({
      architecture: FAMILIES[shape.family].gguf.architecture,
      value(key) {
        const value = entries[key]?.[1];
        return (Array.isArray(value) ? { length: value.length, items: value } : value) as Value;
      },
      dims: (tensor) => stored.find(({ name }) => name === tensor)?.dims,
      floats: (tensor) => ropeTensors.get(tensor),
    });
  } catch (error) {
    if (!(error instanceof UndescribedError)) throw error;
    return refuse(`would compute another model from a file of this one, as ${error.message}`);
  }
}

function ropeTensorsOf(rope?: Rope): StatedShape["ropeTensors"] {
  if (!rope?.frequencyDivisors || scalingOf(rope)) return new Map();
  if (!rope.long) return new Map([[ROPE_TENSORS.plain, rope.frequencyDivisors]]);
  return new Map([
    [ROPE_TENSORS.long, rope.long.frequencyDivisors],
    [ROPE_TENSORS.short, rope.frequencyDivisors],
  ]);
}

/** The scaling, where one factor states it. */
function scalingOf({ frequencyDivisors: [first, ...others] = [], yarn, long }: Rope) {
  if (yarn) return { type: "yarn", factor: yarn.factor };
  const linear = first && !long && others.every((divisor) => divisor === first);
  return linear ? { type: "linear", factor: first } : undefined;
}

function ropeEntries(rope: Rope, headWidth: number, { gguf }: Family): Metadata {
  const { theta, width = headWidth, magnitude = 1, yarn, long } = rope;
  const scaling = scalingOf(rope);
  // Only a loader that reads both kinds of tensor has to be told which.
  const type = scaling?.type ?? (long && gguf.ropeTensors?.includes("plain") && "longrope");
  const originalTokens = yarn?.originalTokens ?? long?.aboveTokens;
  const unstated = magnitude / yarnMagnitude(yarn?.factor ?? 1);
  return {
    "rope.dimension_count": ["u32", width],
    "rope.freq_base": ["f32", theta],
    ...type && { "rope.scaling.type": ["string", type] },
    ...scaling && { "rope.scaling.factor": ["f32", scaling.factor] },
    ...originalTokens && { "rope.scaling.original_context_length": ["u32", originalTokens] },
    ...unstated !== 1 && { "rope.scaling.attn_factor": ["f32", unstated] },
  };
}

function windowEntries({ layers }: Shape, { gguf: { windowPeriod } }: Family): Metadata {
  const { windowTokens = 0, rope } = layers.find((layer) => layer.windowTokens) ?? {};
  if (windowPeriod === "ignored") return { "attention.sliding_window": ["u32", windowTokens] };
  if (!windowPeriod || !windowTokens) return {};
  const period = layers.findIndex((layer) => !layer.windowTokens) + 1 ||
    Math.max(windowPeriod, layers.length + 1);
  return {
    "attention.sliding_window": ["u32", windowTokens],
    ...period !== windowPeriod && { "attention.sliding_window_pattern": ["u32", period] },
    ...rope && { "rope.freq_base_swa": ["f32", rope.theta] },
  };
}

function attentionsOf(shape: Shape): Attention[] {
  return modelSpec(shape).sublayers.filter((sublayer) => sublayer.kind === "attention");
}

/** Compares the sines at position 1, in the shortest context and the longest. */
function rotateAlike(a: Attention, b: Attention, contextTokens: number): boolean {
  const [own, other] = [a, b].map(({ rope, headWidth }) =>
    rope
      ? [0, contextTokens].flatMap((tokens) => [...ropeTables(rope, headWidth, [1], tokens).sin])
      : []
  );
  return own.length === other.length &&
    own.every((sine, i) => Math.abs(sine - other[i]) <= 1e-5 * Math.abs(sine));
}
