import { type Command, Option } from "commander";
import { usableThreads } from "../lib/host/limits.ts";
import {
  ENGINE_NAMES,
  type EngineSettings,
  MAX_SEQUENCES,
  MAX_THREADS,
  MAX_TOKENS,
} from "../lib/runtimes/engine.ts";
import { DEFAULT_WORKLOAD, type Workload } from "../lib/measure/workload.ts";
import { wholeNumber } from "./cli.ts";

interface WorkloadFlags {
  promptTokens: number;
  outputTokens: number;
  concurrency: number;
}

interface SettingFlags {
  threads?: number;
  contextTokens?: number;
  flashAttention?: "on" | "off";
  cacheType?: EngineSettings["cache_type"];
  int8Batches?: boolean;
  engine?: EngineSettings["engine"];
}

export function addWorkloadFlags(command: Command): Command {
  const { prompt_tokens, output_tokens, concurrency } = DEFAULT_WORKLOAD;
  const tokens = wholeNumber(1, MAX_TOKENS);
  return command
    .option("--threads <n>", "threads (default: all that are usable)", wholeNumber(1, MAX_THREADS))
    .option("--prompt-tokens <n>", "the length of a prompt", tokens, prompt_tokens)
    .option("--output-tokens <n>", "tokens generated for each prompt", tokens, output_tokens)
    .option("--concurrency <n>", "requests at once", wholeNumber(1, MAX_SEQUENCES), concurrency);
}

export function workloadFrom(flags: WorkloadFlags): Workload {
  return {
    prompt_tokens: flags.promptTokens,
    output_tokens: flags.outputTokens,
    concurrency: flags.concurrency,
  };
}

export const ENGINE = new Option(
  "--engine <name>",
  "GGUF only (default: lathe, where it can run the file)",
).choices(ENGINE_NAMES);

const INT8_BATCHES = new Option(
  "--int8-batches",
  "ONNX only: faster prompts, on a second copy of the weights in int8",
);

/** The engine settings besides `--threads`. */
export function addSettingFlags(command: Command): Command {
  const cacheType = new Option("--cache-type <type>", "GGUF only: the key/value cache's type");
  return command
    .addOption(ENGINE)
    .option("--context-tokens <n>", "the room for each sequence", wholeNumber(1, MAX_TOKENS))
    .addOption(new Option("--flash-attention <state>", "GGUF only").choices(["on", "off"]))
    .addOption(cacheType.choices(["f32", "f16", "q8_0"]))
    .addOption(INT8_BATCHES);
}

export function settingsFrom(flags: SettingFlags): EngineSettings {
  return {
    threads: flags.threads ?? usableThreads(),
    context_tokens: flags.contextTokens,
    flash_attention: flags.flashAttention && flags.flashAttention === "on",
    cache_type: flags.cacheType,
    int8_batches: flags.int8Batches,
    engine: flags.engine,
  };
}
