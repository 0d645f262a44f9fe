import { z } from "zod";
import { InputError, messageOf } from "../base/errors.ts";
import { parseBytes, parseShare } from "../base/units.ts";
import { METHODS } from "../compress/method.ts";
import { ENGINE_NAMES, MAX_THREADS } from "../runtimes/engine.ts";
import { DEFAULT_WORKLOAD, WORKLOAD, type Workload } from "../measure/workload.ts";
import { RUNTIME_NAME, RUNTIMES } from "../runtimes/registry.ts";
import { type Budget, OBJECTIVES } from "./result.ts";

export const DEFAULT_MODEL = "openai-community/gpt2";
export const DEFAULT_QUALITY_LOSS = 0.05;
export const DEFAULT_BUILDS = 4;
const MAX_MODELS = 16;

const positive = z.number().positive();
const path = z.string().min(1).max(4096);

/** A number, or text as the flag takes it. */
function written(parse: (text: string) => number) {
  return z.union([z.number().nonnegative(), z.string().max(64)]).transform((value, context) => {
    try {
      return typeof value === "number" ? value : parse(value);
    } catch (error) {
      context.addIssue({ code: "custom", message: messageOf(error) });
      return z.NEVER;
    }
  });
}

/** The flags of `optimize`, as snake_case keys. */
export const OPTIONS = z.strictObject({
  models: z.array(path).max(MAX_MODELS),
  model: path,
  objective: z.enum(OBJECTIVES),
  max_latency_ms: positive,
  max_first_token_ms: positive,
  max_memory: written(parseBytes),
  max_quality_loss: written(parseShare),
  max_kl: positive,
  max_accuracy_loss: written(parseShare),
  max_p95_ms: positive,
  ...WORKLOAD.shape,
  requests: path,
  users: WORKLOAD.shape.concurrency,
  threads: z.int().min(1).max(MAX_THREADS),
  runtime: RUNTIME_NAME,
  engine: z.enum(ENGINE_NAMES),
  draft: path,
  text: path,
  window: z.int().min(2),
  max_tokens: z.int().min(2),
  prompts: path,
  system: z.string(),
  input_column: z.string(),
  answer_columns: z.array(z.string()),
  schema: path,
  calibration: path,
  calibration_tokens: z.int().min(256).max(2 ** 20),
  method: z.enum(METHODS),
  max_builds: z.int().min(0).max(1000),
  max_minutes: positive,
  remeasure: z.boolean(),
  /** False leaves the choice that `serve` uses as it is. */
  save: z.boolean(),
}).partial();

export type Options = z.input<typeof OPTIONS>;

/** Options that have been checked, with their defaults. */
export type OptimizeRequest = z.output<typeof OPTIONS> & {
  models: string[];
  budget: Budget;
  workload: Workload;
};

export function parseOptions(options: Options, defaultModels = [DEFAULT_MODEL]): OptimizeRequest {
  const { data, error } = OPTIONS.safeParse(options);
  if (error) {
    throw new InputError(
      `Bad option ${error.issues[0].path.join(".")}: ${error.issues[0].message}`,
    );
  }
  const {
    max_latency_ms,
    max_first_token_ms,
    max_memory: max_memory_bytes,
    max_kl,
    max_accuracy_loss,
    max_p95_ms,
  } = data;
  if (max_accuracy_loss !== undefined && !data.prompts) {
    throw new InputError(
      "--max-accuracy-loss needs --prompts, a file of prompts and expected answers",
    );
  }
  if ((max_p95_ms ?? data.users) !== undefined && !data.requests) {
    throw new InputError("--max-p95-ms and --users need --requests, a file of requests to replay");
  }
  if (data.schema && !data.prompts && !data.requests) {
    throw new InputError("--schema needs --prompts or --requests");
  }
  if (data.engine && data.runtime) {
    RUNTIMES[data.runtime].checkSettings({ threads: 1, engine: data.engine });
  }
  // Someone who names only what the machine can give wants the best model that fits in it.
  const hostLimited =
    (max_latency_ms ?? max_first_token_ms ?? max_memory_bytes ?? max_p95_ms) !== undefined;
  const objective = data.objective ?? (hostLimited ? "quality" : "speed");
  const guarded = (objective === "speed" || objective === "memory") && max_kl === undefined;
  const max_quality_loss = data.max_quality_loss ?? (guarded ? DEFAULT_QUALITY_LOSS : undefined);
  const all = {
    max_latency_ms,
    max_first_token_ms,
    max_memory_bytes,
    max_quality_loss,
    max_kl,
    max_accuracy_loss,
    max_p95_ms,
  };
  const limits = Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined));
  const models = [...new Set([...data.model ? [data.model] : [], ...data.models ?? []])];
  return {
    ...data,
    runtime: data.runtime ?? (data.engine && "gguf"),
    models: models.length ? models : defaultModels,
    budget: { objective, limits },
    workload: {
      prompt_tokens: data.prompt_tokens ?? DEFAULT_WORKLOAD.prompt_tokens,
      output_tokens: data.output_tokens ?? DEFAULT_WORKLOAD.output_tokens,
      concurrency: data.users ?? data.concurrency ?? DEFAULT_WORKLOAD.concurrency,
    },
  };
}
