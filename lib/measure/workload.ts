import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings } from "../runtimes/engine.ts";

export const MAX_CONCURRENCY = 128;
export const MAX_TOKENS = 2 ** 20;
export const MAX_THREADS = 1024;

const tokens = z.int().min(1).max(MAX_TOKENS);

/** `concurrency` requests at once, each with its own prompt and output of these lengths. */
export const WORKLOAD = z.object({
  prompt_tokens: tokens,
  output_tokens: tokens,
  concurrency: z.int().min(1).max(MAX_CONCURRENCY),
});
export type Workload = z.infer<typeof WORKLOAD>;

export const DEFAULT_WORKLOAD: Workload = { prompt_tokens: 32, output_tokens: 64, concurrency: 1 };

/** `EngineSettings` as stored and sent. An absent value is left to the runtime. */
export const SETTINGS = z.object({
  threads: z.int().min(1).max(MAX_THREADS),
  sequences: z.int().min(1).max(MAX_CONCURRENCY),
  context_tokens: z.int().min(1).max(2 * MAX_TOKENS),
  gpu_layers: z.union([z.int().min(0), z.enum(["auto", "all"])]),
  flash_attention: z.boolean().optional(),
  cache_type: z.enum(["f32", "f16", "q8_0"]).optional(),
  int8_batches: z.boolean().optional(),
});
export type Settings = z.infer<typeof SETTINGS>;

/** The settings with their defaults, and with room for the workload. */
export function settingsFor(settings: EngineSettings, workload: Workload): Settings {
  const fault = WORKLOAD.safeParse(workload).error?.issues[0];
  if (fault) throw new InputError(`Bad workload: ${fault.path.join(".")}: ${fault.message}`);
  const { data, error } = SETTINGS.safeParse({
    threads: settings.threads,
    sequences: Math.max(settings.sequences ?? 1, workload.concurrency),
    context_tokens: Math.max(
      settings.contextTokens ?? DEFAULT_CONTEXT_TOKENS,
      workload.prompt_tokens + workload.output_tokens,
    ),
    gpu_layers: settings.gpuLayers ?? 0,
    flash_attention: settings.flashAttention,
    cache_type: settings.cacheType,
    int8_batches: settings.int8Batches || undefined,
  });
  if (!error) return data;
  throw new InputError(`Bad setting: ${error.issues[0].path}: ${error.issues[0].message}`);
}

export function engineSettings(settings: Settings): EngineSettings {
  return {
    threads: settings.threads,
    sequences: settings.sequences,
    contextTokens: settings.context_tokens,
    gpuLayers: settings.gpu_layers,
    flashAttention: settings.flash_attention,
    cacheType: settings.cache_type,
    int8Batches: settings.int8_batches,
  };
}

export function checkContext(workload: Workload, contextTokens: number): void {
  const { prompt_tokens: prompt, output_tokens: output } = workload;
  if (prompt + output > contextTokens) {
    throw new InputError(
      `Cannot fit ${prompt} prompt and ${output} output tokens in this model's context of ` +
        `${contextTokens}: lower --prompt-tokens or --output-tokens`,
    );
  }
}
