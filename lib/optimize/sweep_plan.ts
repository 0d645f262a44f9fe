import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { NAME, option, SHARE, wholeNumber } from "../base/options.ts";
import { checkContext, DEFAULT_WORKLOAD, type Workload } from "../measure/workload.ts";
import { modelName, readShape } from "../model/checkpoint.ts";
import {
  DEFAULT_CONTEXT_TOKENS,
  type EngineName,
  MAX_SEQUENCES,
  MAX_THREADS,
  MAX_TOKENS,
} from "../runtimes/engine.ts";
import { FORMATS, RUNTIME_NAMES } from "../runtimes/registry.ts";
import { METHOD_OPTIONS, RECIPE_OPTIONS } from "../variant/options.ts";
import { checkRecipe } from "../variant/recipe.ts";
import type { Recipe } from "../variant/variant.ts";
import { type Job, JOB_FORMAT, makeJob } from "./job.ts";

export const SWEEP_DEFAULTS = {
  models: ["openai-community/gpt2", "distilbert/distilgpt2"],
  runtime: [...RUNTIME_NAMES],
  precision: ["f32", "q8", "q4"],
  prune: [0, 0.1, 0.2, 0.4],
  threads: ["all", 1] as (number | "all")[],
  prompt_tokens: [DEFAULT_WORKLOAD.prompt_tokens, 512],
  output_tokens: DEFAULT_WORKLOAD.output_tokens,
  concurrency: [1],
  rounds: 3,
  quality_tokens: 2048,
};

const usual = (name: keyof typeof SWEEP_DEFAULTS) => `(default: ${SWEEP_DEFAULTS[name]})`;
const listOf = <Item extends z.ZodType>(item: Item, name: keyof typeof SWEEP_DEFAULTS) =>
  option(z.array(item).min(1), "<list>", `the values to try ${usual(name)}`, { separator: "," });
const TOKENS = wholeNumber(1, MAX_TOKENS);

export const GRID_OPTIONS = {
  models: z.array(NAME).min(1).optional(),
  runtime: listOf(RECIPE_OPTIONS.runtime.unwrap(), "runtime"),
  precision: listOf(z.string().trim().pipe(NAME), "precision"),
  prune: listOf(SHARE, "prune"),
  threads: listOf(
    z.union([wholeNumber(1, MAX_THREADS), z.literal("all")], "It must be a whole number or all"),
    "threads",
  ),
  prompt_tokens: listOf(TOKENS, "prompt_tokens"),
  output_tokens: option(TOKENS, "<n>", `the length of an answer ${usual("output_tokens")}`),
  concurrency: listOf(wholeNumber(1, MAX_SEQUENCES), "concurrency"),
  rounds: option(wholeNumber(1, 100), "<n>", `requests to time ${usual("rounds")}`),
  quality_tokens: option(
    wholeNumber(0, MAX_TOKENS).refine((n) => !n || n >= 32, "It must be 0, or at least 32"),
    "<n>",
    `text to score; 0 for none ${usual("quality_tokens")}`,
  ),
  method: METHOD_OPTIONS.method,
};
type Grid = z.output<z.ZodObject<typeof GRID_OPTIONS>>;

const MAX_JOBS = 10_000;

/** Every variant at every thread count, and its quality. Needs only each model's config. */
export async function planSweep(given: Grid = {}, engine?: EngineName): Promise<Job[]> {
  const all = { ...SWEEP_DEFAULTS, ...given };
  const recipes = recipesOf(all, given);
  const count = all.models.length * recipes.length * (all.threads.length + 1);
  if (count > MAX_JOBS) {
    throw new InputError(`This sweep has ${count} jobs, and the limit is ${MAX_JOBS}: split it`);
  }
  const jobs: Job[] = [];
  for (const model of all.models) {
    const workloads = workloadsOf(all, (await readShape(model)).contextTokens, given);
    const sequences = Math.max(...all.concurrency);
    const effort = { rounds: all.rounds, seconds: 0 };
    for (const recipe of recipes) {
      const { method, quality_tokens: qualityTokens } = all;
      const common = { format: JOB_FORMAT, model: modelName(model), recipe, method } as const;
      for (const threads of all.threads) {
        const settings = {
          threads,
          sequences,
          context_tokens: DEFAULT_CONTEXT_TOKENS,
          ...engine && recipe.runtime === "gguf" && { engine },
        };
        jobs.push(makeJob({ ...common, kind: "timing", settings, workloads, effort }));
      }
      if (qualityTokens) {
        jobs.push(makeJob({ ...common, kind: "quality", max_tokens: qualityTokens }));
      }
    }
  }
  return [...new Map(jobs.map((job) => [job.job_id, job])).values()];
}

function recipesOf(all: typeof SWEEP_DEFAULTS, given: Grid): Recipe[] {
  const faults = new Map<string, unknown>();
  const recipes = all.prune.flatMap((prune) =>
    all.runtime.flatMap((runtime) => {
      // Where layers must stay alike, pruning gains less, so it is swept only on request.
      const even = FORMATS[runtime]?.unevenLayers === false;
      if (prune && even && !given.prune && !given.runtime) return [];
      return all.precision.flatMap((precision) => {
        const key = `${precision} ${prune}`;
        try {
          const recipe = checkRecipe({ runtime, precision, prune });
          faults.set(key, undefined);
          return [recipe];
        } catch (error) {
          if (!faults.has(key) && (!prune || given.prune)) faults.set(key, error);
          return [];
        }
      });
    })
  );
  // A precision need not exist on every runtime, but it must on one.
  for (const fault of faults.values()) if (fault) throw fault;
  return recipes;
}

/** From small to large. The default lengths shrink to fit a short context; given ones must fit. */
function workloadsOf(all: typeof SWEEP_DEFAULTS, contextTokens: number, given: Grid) {
  const ascending = (values: number[]) => [...new Set(values)].sort((a, b) => a - b);
  const output = given.output_tokens ?? Math.min(all.output_tokens, contextTokens >> 1);
  const prompts = given.prompt_tokens ??
    all.prompt_tokens.map((tokens) => Math.max(1, Math.min(tokens, contextTokens - output)));
  const workloads = ascending(all.concurrency).flatMap((concurrency) =>
    ascending(prompts).map((prompt_tokens): Workload => (
      { prompt_tokens, output_tokens: output, concurrency }
    ))
  );
  for (const workload of workloads) checkContext(workload, contextTokens);
  return workloads;
}
