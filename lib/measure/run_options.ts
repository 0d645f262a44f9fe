// The options that say how a model is run, and on what work. Several jobs share them.
import { z } from "zod";
import { option, optionsIn, wholeNumber } from "../base/options.ts";
import { usableThreads } from "../host/limits.ts";
import {
  type EngineSettings,
  MAX_SEQUENCES,
  MAX_THREADS,
  MAX_TOKENS,
  SETTINGS,
} from "../runtimes/engine.ts";
import { ENGINE_NAMES } from "../runtimes/registry.ts";
import { DEFAULT_WORKLOAD, type Workload } from "./workload.ts";

const TOKENS = wholeNumber(1, MAX_TOKENS);
const usual = (name: keyof Workload) => `(default: ${DEFAULT_WORKLOAD[name]})`;

export const WORKLOAD_OPTIONS = {
  prompt_tokens: option(TOKENS, "<n>", `the length of a prompt ${usual("prompt_tokens")}`),
  output_tokens: option(TOKENS, "<n>", `the length of an answer ${usual("output_tokens")}`),
  concurrency: option(
    wholeNumber(1, MAX_SEQUENCES),
    "<n>",
    `requests at once ${usual("concurrency")}`,
  ),
};

export function workloadOf(options: Partial<Workload>): Workload {
  return {
    prompt_tokens: options.prompt_tokens ?? DEFAULT_WORKLOAD.prompt_tokens,
    output_tokens: options.output_tokens ?? DEFAULT_WORKLOAD.output_tokens,
    concurrency: options.concurrency ?? DEFAULT_WORKLOAD.concurrency,
  };
}

export const ENGINE_OPTIONS = {
  engine: option(
    z.enum(ENGINE_NAMES),
    "<name>",
    "what runs the model (default: lathe, where it can run the file)",
  ),
  threads: option(wholeNumber(1, MAX_THREADS), "<n>", "threads (default: all that are usable)"),
};

export const SETTING_OPTIONS = {
  ...ENGINE_OPTIONS,
  context_tokens: option(TOKENS, "<n>", "the most that one request holds, answer included"),
  flash_attention: option(
    z.enum(["on", "off"]),
    "<state>",
    "for llama.cpp; off can be faster at long contexts",
  ),
  cache_type: option(
    SETTINGS.shape.cache_type.unwrap(),
    "<type>",
    "GGUF only: the key/value cache's type",
  ),
};

/** For a server on Lathe's engine. */
export const POOL_OPTIONS = {
  prompt_threads: option(
    wholeNumber(1, MAX_THREADS),
    "<n>",
    "threads that read prompts (default: --threads, or else every usable CPU)",
  ),
  cache_tokens: option(
    wholeNumber(1, MAX_SEQUENCES * MAX_TOKENS),
    "<n>",
    "the most that all slots hold together (default: as memory allows)",
  ),
};

export const GPU_OPTIONS = {
  gpu_layers: option(
    z.union([z.int().min(0), z.enum(["auto", "all"])], "It must be a whole number, auto or all"),
    "<n>",
    "GGUF only: layers on a GPU, or all; 0 is the CPU alone (default: auto, as many as fit)",
  ),
};

type SettingOptions = z.output<z.ZodObject<typeof SETTING_OPTIONS & typeof GPU_OPTIONS>>;

export function givenSettings(options: SettingOptions): Partial<EngineSettings> {
  const { flash_attention: flash } = options;
  return optionsIn(SETTINGS.shape, { ...options, flash_attention: flash && flash === "on" });
}

/** The settings that were given, over any that were `kept` with a choice. */
export function settingsOf(
  options: SettingOptions,
  kept: Partial<EngineSettings> = {},
): EngineSettings {
  return { threads: usableThreads(), ...kept, ...givenSettings(options) };
}

export function deviceOf({ gpu_layers }: Partial<EngineSettings>): "cpu" | "gpu" {
  return gpu_layers ? "gpu" : "cpu";
}
