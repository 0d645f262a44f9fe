/** The settings for generation that a model comes with, in generation_config.json or a GGUF file. */
import { z } from "zod";

const COUNT = z.int().min(0);
const SHARE = z.number().min(0).max(1);
const IDS = z.array(COUNT);

/** What Lathe honours: each setting's key in generation_config.json, and its valid values. */
const SETTINGS = {
  temperature: ["temperature", z.number().min(0)],
  topK: ["top_k", z.int().min(-1).max(2 ** 31 - 1)],
  topP: ["top_p", SHARE],
  minP: ["min_p", SHARE],
  repetitionPenalty: ["repetition_penalty", z.number().positive()],
  noRepeatNgramSize: ["no_repeat_ngram_size", COUNT],
  suppressTokens: ["suppress_tokens", IDS],
  beginSuppressTokens: ["begin_suppress_tokens", IDS],
  badWords: ["bad_words_ids", z.array(IDS.min(1))],
  sequenceBias: ["sequence_bias", z.array(z.tuple([IDS.min(1), z.number()]))],
  minTokens: ["min_new_tokens", COUNT],
  minLength: ["min_length", COUNT],
  maxTokens: ["max_new_tokens", COUNT.min(1)],
  maxLength: ["max_length", COUNT],
  stop: ["stop_strings", z.preprocess((stop) => [stop].flat(), z.array(z.string().min(1)))],
  // llama.cpp and Ollama have these. Transformers does not, hence the prefix.
  penaltyWindow: ["lathe.penalty_last_n", z.int().min(-1)],
  presencePenalty: ["lathe.presence_penalty", z.number()],
  frequencyPenalty: ["lathe.frequency_penalty", z.number()],
  seed: ["lathe.seed", z.int()],
} as const;

/** Keys that act only when tokens are drawn at random, each with its value for "off". */
export const UNSUPPORTED_CUTS: Record<string, unknown> = {
  typical_p: 1,
  top_h: null,
  epsilon_cutoff: 0,
  eta_cutoff: 0,
  xtc_probability: 0,
  mirostat: 0,
};
/** The other keys that change Transformers' output, and that Lathe lacks. */
const UNSUPPORTED: Record<string, unknown> = {
  ...UNSUPPORTED_CUTS,
  num_beams: 1,
  num_beam_groups: 1,
  penalty_alpha: 0,
  dola_layers: null,
  constraints: null,
  force_words_ids: null,
  guidance_scale: 1,
  encoder_repetition_penalty: 1,
  encoder_no_repeat_ngram_size: 0,
  exponential_decay_length_penalty: null,
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  token_healing: false,
  watermarking_config: null,
  max_time: null,
};

/** A GGUF file's keys, by those of generation_config.json. */
const GGUF_KEYS = {
  temperature: ["general.sampling.temp", "f32"],
  top_k: ["general.sampling.top_k", "i32"],
  top_p: ["general.sampling.top_p", "f32"],
  min_p: ["general.sampling.min_p", "f32"],
  repetition_penalty: ["general.sampling.penalty_repeat", "f32"],
  xtc_probability: ["general.sampling.xtc_probability", "f32"],
  mirostat: ["general.sampling.mirostat", "i32"],
  suppress_tokens: ["tokenizer.ggml.suppress_tokens", "i32"],
  max_new_tokens: ["lathe.sampling.max_tokens", "i32"],
  "lathe.penalty_last_n": ["general.sampling.penalty_last_n", "i32"],
  "lathe.presence_penalty": ["lathe.sampling.presence_penalty", "f32"],
  "lathe.frequency_penalty": ["lathe.sampling.frequency_penalty", "f32"],
  "lathe.seed": ["lathe.sampling.seed", "i32"],
} as const;
/** All of the settings as JSON, since llama.cpp has keys for only some. */
const CONFIG_KEY = "lathe.generation_config";

type Config = Record<string, unknown>;

export type SamplingDefaults =
  & { -readonly [Name in keyof typeof SETTINGS]?: z.output<typeof SETTINGS[Name][1]> }
  & {
    /** Keys that would change the output and cannot be honoured, with their values. */
    unsupported?: Config;
  };

/** `do_sample: false` becomes a temperature of 0, which a request may raise. */
export function samplingFromConfig(config: Config): SamplingDefaults {
  const [defaults, unsupported]: Config[] = [{}, {}];
  for (const [name, [key, schema]] of Object.entries(SETTINGS)) {
    if ((config[key] ?? null) === null) continue;
    const { success, data } = schema.safeParse(config[key]);
    if (success) defaults[name] = data;
    else unsupported[key] = config[key];
  }
  for (const [key, off] of Object.entries(UNSUPPORTED)) {
    if ((config[key] ?? off) !== off) unsupported[key] = config[key];
  }
  if (config.do_sample === false) defaults.temperature = 0;
  return Object.keys(unsupported).length ? { ...defaults, unsupported } : defaults;
}

/** The keys of a generation_config.json that says the same. */
export function generationConfig(defaults: SamplingDefaults = {}): Config {
  const config: Config = { ...defaults.unsupported };
  for (const [name, [key]] of Object.entries(SETTINGS)) {
    const value = defaults[name as keyof typeof SETTINGS];
    if (value !== undefined) config[key] = value;
  }
  const { temperature, ...others } = config;
  if (temperature === 0) return { ...others, do_sample: false };
  const samples = ["temperature", "top_k", "top_p", "min_p"].some((key) => key in config);
  return samples ? { ...config, do_sample: true } : config;
}

export function samplingFromGguf(read: (key: string) => unknown): SamplingDefaults {
  const config: Config = JSON.parse(String(read(CONFIG_KEY) ?? "{}"));
  for (const [name, [key, type]] of Object.entries(GGUF_KEYS)) {
    const value = read(key);
    // The file holds 32-bit floats, and its model should draw as the checkpoint does.
    if (typeof value === "number") config[name] = type === "f32" ? +value.toPrecision(6) : value;
    else config[name] ??= (value as { items?: unknown })?.items ?? value;
  }
  return samplingFromConfig(config);
}

export function samplingMetadata(
  defaults: SamplingDefaults = {},
): Record<string, ["f32" | "i32", number | number[]] | ["string", string]> {
  const config = generationConfig({ ...defaults, unsupported: {} });
  if (config.do_sample === false) config.temperature = 0;
  const metadata: ReturnType<typeof samplingMetadata> = {};
  for (const [name, [key, type]] of Object.entries(GGUF_KEYS)) {
    if (name in config) metadata[key] = [type, config[name] as number | number[]];
  }
  const json = JSON.stringify(generationConfig(defaults));
  return json === "{}" ? metadata : { ...metadata, [CONFIG_KEY]: ["string", json] };
}
