/** The sampling settings that a model comes with, in generation_config.json or in its GGUF file. */

export const SAMPLING_KEYS = {
  temperature: { config: "temperature", gguf: "general.sampling.temp", min: 0, max: 2 },
  topK: { config: "top_k", gguf: "general.sampling.top_k", min: 0, max: 2 ** 31 - 1 },
  topP: { config: "top_p", gguf: "general.sampling.top_p", min: 0, max: 1 },
  minP: { config: "min_p", gguf: "general.sampling.min_p", min: 0, max: 1 },
  repetitionPenalty: {
    config: "repetition_penalty",
    gguf: "general.sampling.penalty_repeat",
    min: 0.01,
    max: 100,
  },
};

export type SamplingDefaults = Partial<Record<keyof typeof SAMPLING_KEYS, number>>;

/** A value that a request could not give either is passed over. */
export function samplingDefaults(
  read: (keys: { config: string; gguf: string }) => unknown,
): SamplingDefaults {
  return Object.fromEntries(
    Object.entries(SAMPLING_KEYS).flatMap(([name, keys]) => {
      const value = read(keys);
      if (typeof value !== "number" || !(value >= keys.min && value <= keys.max)) return [];
      // GGUF holds 32-bit floats, and both runtimes should draw alike.
      return [[name, name === "topK" ? Math.floor(value) : Number(value.toPrecision(6))]];
    }),
  );
}
