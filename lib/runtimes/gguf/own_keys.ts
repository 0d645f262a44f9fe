// The keys that only one of llama.cpp's loaders reads, and how a shape is stated in them.
import { indices } from "../../math/matrix.ts";
import { yarnMagnitude } from "../../model/rope.ts";
import { graniteScales, type LayerShape, type Shape } from "../../model/transformer.ts";
import type { Metadata } from "./encode.ts";
import type { Keys } from "./keys.ts";

interface OwnKeys {
  /** Keys of which the other loaders take only one value. */
  reads?: string[];
  isRecurrent?(keys: Keys, layer: number): boolean;
  /** What to change in the shape that the common keys give. */
  read(keys: Keys, shape: Shape): Partial<Shape>;
  state(shape: Shape): Metadata;
}

const GRANITE: OwnKeys = {
  reads: ["logit_scale", "residual_scale", "embedding_scale"],
  read(keys, shape) {
    // Granite's files turn rotation off with this.
    keys.require("rope.scaling.finetuned", true);
    const [embedding, residual] = ["embedding", "residual"]
      .map((name) => keys.number(`${name}_scale`, 0) || 1);
    const logitDivisor = keys.number("logit_scale") || keys.refuse("logit_scale");
    return {
      ...graniteScales(shape, { embedding, residual, logitDivisor }),
      attentionScale: keys.number("attention.scale", 0) || shape.headWidth ** -0.5,
    };
  },
  state: ({ embeddingScale = 1, logitScale = 1, attentionScale = 0 }) => ({
    "embedding_scale": ["f32", embeddingScale],
    "logit_scale": ["f32", 1 / logitScale],
    "attention.scale": ["f32", attentionScale],
  }),
};

const MISTRAL3: OwnKeys = {
  read(keys, { rope, contextTokens }) {
    const strength = keys.number("attention.temperature_scale", 0);
    const tokens = keys.number("rope.scaling.original_context_length", 0) || contextTokens;
    const temperature = strength ? { temperature: { strength, tokens } } : {};
    if (keys.source.value("rope.scaling.type") !== "yarn" || !rope) return temperature;
    keys.require("rope.scaling.yarn_beta_fast", 32);
    keys.require("rope.scaling.yarn_beta_slow", 1);
    const undone = yarnMagnitude(
      keys.number("rope.scaling.factor", 1),
      keys.number("rope.scaling.yarn_log_multiplier", 0),
    );
    return { ...temperature, rope: { ...rope, magnitude: (rope.magnitude ?? 1) / undone } };
  },
  state: ({ temperature }) => ({
    ...temperature && {
      "attention.temperature_scale": ["f32", temperature.strength],
      "rope.scaling.original_context_length": ["u32", temperature.tokens],
    },
  }),
};

const LFM2: OwnKeys = {
  reads: ["attention.sliding_window"],
  isRecurrent: (keys, layer) => keys.number("attention.head_count_kv", 1, layer) === 0,
  read(keys) {
    keys.require("attention.sliding_window", 0);
    return { recurrence: { taps: keys.count("shortconv.l_cache") } };
  },
  state: ({ layers, recurrence }) => ({
    "attention.head_count_kv": ["u32", layers.map(({ kvHeads }) => kvHeads)],
    "shortconv.l_cache": ["u32", recurrence!.taps],
  }),
};

const rotatedPairs = ({ rope, headWidth }: Shape) => (rope?.width ?? headWidth) / 2;

/** Pairs take their position from three axes in turn, which for text all count tokens. */
const sectionsFor = (pairs: number) => [0, 1, 2].map((axis) => Math.ceil((pairs - axis) / 3));

const QWEN35: OwnKeys = {
  reads: ["nextn_predict_layers"],
  isRecurrent: (keys, layer) =>
    keys.source.value("attention.recurrent_layers") === undefined
      ? keys.marks("full_attention_interval", layer, 4)
      : keys.marks("attention.recurrent_layers", layer, keys.count("block_count")),
  read(keys, shape) {
    const [keyHeads, valueHeads, headWidth] = ["group_count", "time_step_rank", "state_size"]
      .map((key) => keys.count(`ssm.${key}`));
    if (valueHeads % keyHeads) keys.refuse("ssm.time_step_rank");
    keys.require("ssm.inner_size", valueHeads * headWidth);
    // A pair that falls in none of the three sections does not turn.
    const sections = indices(0, 4).map((axis) => keys.number("rope.dimension_sections", 0, axis));
    const period = sections.reduce((sum, pairs) => sum + pairs);
    if (
      !sectionsFor(Math.min(period, rotatedPairs(shape))).every((n, axis) => n <= sections[axis])
    ) {
      keys.refuse("rope.dimension_sections");
    }
    const delta = { keyHeads, valueHeads, headWidth };
    const has = (role: string) =>
      keys.source.dims(`blk.${shape.layers.length}.nextn.${role}.weight`);
    const drafts = keys.number("nextn_predict_layers", 0) === 1 && has("shared_head_norm") &&
      !has("embed_tokens") && !has("shared_head_head") && shape.layers.some(({ heads }) => heads);
    return {
      recurrence: { taps: keys.count("ssm.conv_kernel"), delta },
      ...drafts && { draftHead: true },
    };
  },
  state(shape) {
    const { taps, delta } = shape.recurrence!;
    const { keyHeads, valueHeads, headWidth } = delta!;
    const recurrent = shape.layers.map(({ heads }) => !heads).concat(
      shape.draftHead ? [false] : [],
    );
    return {
      "block_count": ["u32", recurrent.length],
      "nextn_predict_layers": shape.draftHead && ["u32", 1],
      "ssm.conv_kernel": ["u32", taps],
      "ssm.state_size": ["u32", headWidth],
      "ssm.group_count": ["u32", keyHeads],
      "ssm.time_step_rank": ["u32", valueHeads],
      "ssm.inner_size": ["u32", valueHeads * headWidth],
      "attention.recurrent_layers": ["bool", recurrent],
      // For releases of llama.cpp that read no list.
      "full_attention_interval": ["u32", [...recurrent, false].indexOf(false) + 1],
      "rope.dimension_sections": ["i32", [...sectionsFor(rotatedPairs(shape)), 0]],
    };
  },
};

const GEMMA4: OwnKeys = {
  reads: [
    "final_logit_softcapping",
    "attention.key_length_swa",
    "attention.value_length_swa",
    "rope.dimension_count_swa",
  ],
  read(keys, shape) {
    const headWidth = keys.count("attention.key_length_swa");
    if (headWidth % 2) keys.refuse("attention.key_length_swa");
    for (const key of ["attention.value_length_swa", "rope.dimension_count_swa"]) {
      keys.require(key, headWidth);
    }
    keys.require("rope.dimension_count", shape.headWidth);
    const firstSharing = shape.layers.length - keys.number("attention.shared_kv_layers", 0);
    const layers = shape.layers.map((own, layer): LayerShape => {
      const attention = { ...own, ...own.windowTokens && { headWidth } };
      if (layer < firstSharing) return attention;
      const cacheOf = firstSharing - (own.windowTokens ? 2 : 1);
      const source = shape.layers[cacheOf];
      const fits = source?.kvHeads === own.kvHeads && source.windowTokens === own.windowTokens;
      return fits ? { ...attention, cacheOf } : keys.refuse("attention.shared_kv_layers");
    });
    const logitCap = keys.number("final_logit_softcapping", 30);
    const key = "embedding_length_per_layer_input";
    const layerInputWidth = keys.number(key) && keys.count(key);
    return {
      attentionScale: 1,
      ...logitCap && { logitCap },
      ...layerInputWidth && { layerInputWidth },
      layers,
    };
  },
  state({ layers, logitCap = 0, layerInputWidth = 0, headWidth: fullWidth }) {
    const { headWidth = fullWidth, windowTokens = 1 } = layers.find((own) => own.windowTokens) ??
      {};
    const sharing = layers.filter(({ cacheOf }) => cacheOf !== undefined);
    return {
      "attention.key_length_swa": ["u32", headWidth],
      "attention.value_length_swa": ["u32", headWidth],
      "rope.dimension_count_swa": ["u32", headWidth],
      "attention.sliding_window": ["u32", windowTokens],
      "attention.sliding_window_pattern": ["bool", layers.map((own) => !!own.windowTokens)],
      "attention.shared_kv_layers": ["u32", sharing.length],
      "embedding_length_per_layer_input": ["u32", layerInputWidth],
      "final_logit_softcapping": ["f32", logitCap],
    };
  },
};

/** By architecture. */
export const OWN_KEYS: Record<string, OwnKeys | undefined> = Object.assign(Object.create(null), {
  granite: GRANITE,
  mistral3: MISTRAL3,
  lfm2: LFM2,
  qwen35: QWEN35,
  gemma4: GEMMA4,
});
