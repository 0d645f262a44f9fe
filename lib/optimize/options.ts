import { z } from "zod";
import { InputError } from "../base/errors.ts";
import * as base from "../base/options.ts";
import {
  BYTES,
  flagName,
  NAME,
  option,
  POSITIVE,
  SHARE,
  toggle,
  wholeNumber,
} from "../base/options.ts";
import {
  ENGINE_OPTIONS,
  GPU_OPTIONS,
  WORKLOAD_OPTIONS,
  workloadOf,
} from "../measure/run_options.ts";
import type { Workload } from "../measure/workload.ts";
import { TASK_OPTIONS } from "../model/example_options.ts";
import { MAX_SEQUENCES, MAX_TOKENS } from "../runtimes/engine.ts";
import { RUNTIME_NAME, runtimeAskedBy } from "../runtimes/registry.ts";
import { METHOD_OPTIONS } from "../variant/options.ts";
import { type Budget, type Limits, OBJECTIVES } from "./result.ts";

export const DEFAULT_MODEL = "openai-community/gpt2";
export const DEFAULT_QUALITY_LOSS = 0.05;
export const DEFAULT_BUILDS = 4;
const MAX_MODELS = 16;

export const BUDGET_OPTIONS = {
  objective: option(
    z.enum(OBJECTIVES),
    "<name>",
    "what to make best (default: speed, or quality under a limit on latency or memory)",
  ),
  max_latency_ms: option(POSITIVE, "<ms>", "the time of each generated token"),
  max_first_token_ms: option(POSITIVE, "<ms>", "the time from the prompt to the first token"),
  max_memory: option(
    BYTES,
    "<size>",
    "the memory of the whole server with full contexts, like 2GiB",
  ),
  max_quality_loss: option(SHARE, "<share>", "rise in perplexity (default: 5%)"),
  max_kl: option(POSITIVE, "<nats>", "divergence from the baseline, per token"),
};

export const OPTIONS = z.strictObject({
  models: z.array(NAME).max(MAX_MODELS).optional(),
  model: NAME.optional(),
  ...BUDGET_OPTIONS,
  max_accuracy_loss: option(SHARE, "<share>", "points of accuracy on --prompts, like 5%"),
  max_p95_ms: option(POSITIVE, "<ms>", "the time within which 95% of --requests are answered"),
  ...WORKLOAD_OPTIONS,
  context_tokens: option(
    wholeNumber(2, MAX_TOKENS),
    "<n>",
    "the room for each request (default: 4096, or what fits in --max-memory)",
  ),
  requests: option(NAME, "<file>", "replay these, and choose the slots and settings for them"),
  users: option(wholeNumber(1, MAX_SEQUENCES), "<n>", "clients that send them (default: 1)"),
  runtime: option(RUNTIME_NAME, "<name>", "search only this file format"),
  ...ENGINE_OPTIONS,
  ...GPU_OPTIONS,
  draft: option(
    z.union([NAME, z.literal(false)], "It must be a name, a path or false"),
    "<model>",
    "the smaller model that guesses ahead for the choice (default: one is found or made)",
    { negation: "give the choice no draft, and download none" },
  ),
  text: option(
    NAME,
    "<file>",
    "judge quality on this text or these chats (default: built-in text)",
  ),
  window: option(wholeNumber(2), "<n>", "tokens read at once (default: 1024)"),
  max_tokens: option(wholeNumber(2), "<n>", "how much of the text to read (default: 4096)"),
  prompts: option(NAME, "<file>", "grade the answers to these: JSON Lines or CSV"),
  ...TASK_OPTIONS,
  ...METHOD_OPTIONS,
  max_builds: option(
    wholeNumber(0, 1000),
    "<n>",
    `variants to try; 0 only compares the given ones (default: ${DEFAULT_BUILDS})`,
  ),
  max_minutes: option(POSITIVE, "<n>", "give the best that can be had in this time"),
  remeasure: toggle("time everything again"),
  save: toggle("leave the choice that serve uses as it is").default(true),
});

export type Options = z.input<typeof OPTIONS>;
export type CheckedOptions = Partial<z.output<typeof OPTIONS>>;

/** Options that have been checked, with their defaults. */
export type OptimizeRequest = CheckedOptions & {
  models: string[];
  budget: Budget;
  workload: Workload;
};

type Name = keyof Options;
const ROW_FILES: Name[] = ["prompts", "requests", "text", "calibration"];

/** An option would be ignored without one of those that it needs. */
const NEEDS: { [name in Name]?: Name[] } = {
  max_accuracy_loss: ["prompts"],
  max_p95_ms: ["requests"],
  users: ["requests"],
  schema: ["prompts", "requests"],
  system: ROW_FILES,
  system_file: ROW_FILES,
  input_column: ROW_FILES,
  answer_columns: ROW_FILES,
};

export function parseOptions(options: Options): OptimizeRequest {
  return requestOf(base.parseOptions(OPTIONS, options));
}

export function requestOf(
  options: CheckedOptions,
  defaultModels = [DEFAULT_MODEL],
): OptimizeRequest {
  const isGiven = (name: string) => options[name as Name] !== undefined;
  for (const [name, others] of Object.entries(NEEDS)) {
    if (!isGiven(name) || others.some(isGiven)) continue;
    throw new InputError(`${flagName(name)} needs ${others.map(flagName).join(" or ")}`);
  }
  if (options.users && options.concurrency) {
    throw new InputError("--users says how many requests come at once: give no --concurrency");
  }
  const { model, context_tokens = Infinity } = options;
  const workload = workloadOf({ ...options, concurrency: options.users ?? options.concurrency });
  if (!options.requests && workload.prompt_tokens + workload.output_tokens > context_tokens) {
    throw new InputError(
      `--context-tokens ${context_tokens} cannot hold ${workload.prompt_tokens} prompt and ` +
        `${workload.output_tokens} output tokens: lower --prompt-tokens or --output-tokens`,
    );
  }
  const models = [...new Set([model ?? [], options.models ?? []].flat())];
  return {
    ...options,
    runtime: runtimeAskedBy(options),
    models: models.length ? models : defaultModels,
    budget: budgetOf(options),
    workload,
  };
}

function budgetOf(options: CheckedOptions): Budget {
  const { max_latency_ms, max_first_token_ms, max_memory, max_kl, max_accuracy_loss, max_p95_ms } =
    options;
  // Someone who names only what the machine can give wants the best model that fits in it.
  const hostLimited = max_latency_ms ?? max_first_token_ms ?? max_memory ?? max_p95_ms;
  const objective = options.objective ?? (hostLimited ? "quality" : "speed");
  // OES sets its own price on perplexity.
  const usualLoss = objective === "oes" || max_kl ? undefined : DEFAULT_QUALITY_LOSS;
  const limits: Limits = {
    max_latency_ms,
    max_first_token_ms,
    max_memory_bytes: max_memory,
    max_quality_loss: options.max_quality_loss ?? usualLoss,
    max_kl,
    max_accuracy_loss,
    max_p95_ms,
  };
  const given = Object.entries(limits).filter(([, value]) => value !== undefined);
  return { objective, limits: Object.fromEntries(given) };
}
