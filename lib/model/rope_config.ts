// Reads the rotary positions of a config.json, as Transformers' modeling_rope_utils.py does.
import { z } from "zod";
import { type Fail, only, positive, size } from "./config_fields.ts";
import { type Rope, yarnDivisors, yarnMagnitude } from "./rope.ts";

const ROPE_TYPE = only("default", "linear", "llama3", "yarn", "longrope", "su", "proportional");
/** Slows a pair until it stands still, as GGUF files do. */
const STILL = 1e30;

export const ROPE_CONFIG = z.object({
  rope_type: ROPE_TYPE,
  type: ROPE_TYPE,
  rope_theta: positive.optional(),
  partial_rotary_factor: positive.max(1).nullish(),
  factor: positive.nullish(),
  original_max_position_embeddings: size.nullish(),
  attention_factor: positive.nullish(),
  low_freq_factor: positive.optional(),
  high_freq_factor: positive.optional(),
  beta_fast: positive.nullish(),
  beta_slow: positive.nullish(),
  mscale: z.number().nullish(),
  mscale_all_dim: z.number().nullish(),
  truncate: only(true),
  short_factor: z.array(positive).optional(),
  long_factor: z.array(positive).optional(),
});
export type RopeConfig = z.infer<typeof ROPE_CONFIG>;

export function ropeFromConfig(
  config: RopeConfig & { rope_theta: number },
  { headWidth, contextTokens }: { headWidth: number; contextTokens: number },
  fail: Fail,
): Rope {
  const type = config.rope_type ?? config.type ?? "default";
  const turning = Math.floor(headWidth * (config.partial_rotary_factor ?? 1));
  const width = type === "proportional" ? headWidth : turning;
  if (!width || width % 2) {
    fail(`head_dim gives ${width} channels that rotate, and rotary positions need an even number`);
  }
  const need = <Field extends keyof RopeConfig>(field: Field) =>
    config[field] ?? fail(`${type} rope scaling needs ${field}`);
  const theta = config.rope_theta;
  const plain = { theta, ...width < headWidth && { width } };
  const byPair = (divisor: (pair: number) => number) => ({
    ...plain,
    frequencyDivisors: Array.from({ length: width / 2 }, (_, pair) => divisor(pair)),
  });
  if (type === "default") return plain;
  if (type === "linear") return byPair(() => need("factor"));
  if (type === "proportional") {
    return byPair((pair) => pair < turning >> 1 ? config.factor ?? 1 : STILL);
  }
  if (type === "llama3") {
    // Llama 3 slows the long waves by `factor`, keeps the short ones, and blends between.
    const [factor, low, high] = [need("factor"), need("low_freq_factor"), need("high_freq_factor")];
    return byPair((pair) => {
      const wavelengthTokens = 2 * Math.PI * theta ** (2 * pair / width);
      const turns = need("original_max_position_embeddings") / wavelengthTokens;
      const kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
      return 1 / ((1 - kept) / factor + kept);
    });
  }

  const originalTokens = config.original_max_position_embeddings ?? contextTokens;
  const factor = config.factor ?? contextTokens / originalTokens;
  if (type === "yarn") {
    const { beta_fast, beta_slow, mscale, mscale_all_dim } = config;
    const yarn = { factor, originalTokens };
    const frequencyDivisors = yarnDivisors(theta, width, yarn, [beta_fast ?? 32, beta_slow ?? 1]);
    const usual = mscale && mscale_all_dim
      ? yarnMagnitude(factor, mscale) / yarnMagnitude(factor, mscale_all_dim)
      : yarnMagnitude(factor);
    return { ...plain, frequencyDivisors, magnitude: config.attention_factor ?? usual, yarn };
  }
  const [short, long] = (["short_factor", "long_factor"] as const).map((field) => {
    const { length } = need(field);
    return length === width / 2
      ? need(field)
      : fail(`${field} has ${length} values, not ${width / 2}`);
  });
  const usual = Math.sqrt(1 + Math.log(Math.max(1, factor)) / Math.log(originalTokens));
  return {
    ...plain,
    frequencyDivisors: short,
    magnitude: config.attention_factor ?? usual,
    long: { aboveTokens: originalTokens, frequencyDivisors: long },
  };
}
