import { InputError } from "../base/errors.ts";
import type { Method } from "../compress/method.ts";
import { RUNTIME_NAMES, RUNTIMES } from "../runtimes/registry.ts";
import { checkRecipe } from "../variant/recipe.ts";
import type { Recipe } from "../variant/variant.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineName } from "../runtimes/engine.ts";
import { checkContext, DEFAULT_WORKLOAD, type Workload } from "../measure/workload.ts";
import { modelName, readShape } from "../model/checkpoint.ts";
import { type Job, JOB_FORMAT, makeJob } from "./job.ts";

export const SWEEP_DEFAULTS = {
  models: ["openai-community/gpt2", "distilbert/distilgpt2"],
  runtimes: RUNTIME_NAMES,
  precisions: ["f32", "q8", "q4"],
  prunes: [0, 0.1, 0.2, 0.4],
  threads: ["all", 1] as (number | "all")[],
  promptTokens: [DEFAULT_WORKLOAD.prompt_tokens, 512],
  outputTokens: DEFAULT_WORKLOAD.output_tokens,
  concurrency: [1],
  rounds: 3,
  /** Of the built-in text. Zero leaves quality out. */
  qualityTokens: 2048,
};

export type SweepOptions = Partial<typeof SWEEP_DEFAULTS> & {
  method?: Method;
  engine?: EngineName;
};

const MAX_JOBS = 10_000;

/** Every variant at every thread count, and its quality. Needs only each model's config. */
export async function planSweep(options: SweepOptions = {}): Promise<Job[]> {
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  const all = { ...SWEEP_DEFAULTS, ...Object.fromEntries(given) as SweepOptions };
  const recipes = recipesOf(all, options);
  const count = all.models.length * recipes.length * (all.threads.length + 1);
  if (count > MAX_JOBS) {
    throw new InputError(`This sweep has ${count} jobs, and the limit is ${MAX_JOBS}: split it`);
  }
  const jobs: Job[] = [];
  for (const model of all.models) {
    const workloads = workloadsOf(all, (await readShape(model)).contextTokens, options);
    const sequences = Math.max(...all.concurrency);
    const effort = { rounds: all.rounds, seconds: 0 };
    for (const recipe of recipes) {
      const { method, qualityTokens } = all;
      const common = { format: JOB_FORMAT, model: modelName(model), recipe, method } as const;
      for (const threads of all.threads) {
        const settings = {
          threads,
          sequences,
          context_tokens: DEFAULT_CONTEXT_TOKENS,
          ...all.engine && recipe.runtime === "gguf" && { engine: all.engine },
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

function recipesOf(all: typeof SWEEP_DEFAULTS, given: SweepOptions): Recipe[] {
  const faults = new Map<string, unknown>();
  const recipes = all.prunes.flatMap((prune) =>
    all.runtimes.flatMap((runtime) => {
      // Where layers must stay alike, pruning gains less, so it is swept only on request.
      const even = RUNTIMES[runtime]?.format.unevenLayers === false;
      if (prune && even && !given.prunes && !given.runtimes) return [];
      return all.precisions.flatMap((precision) => {
        const key = `${precision} ${prune}`;
        try {
          const recipe = checkRecipe({ runtime, precision, prune });
          faults.set(key, undefined);
          return [recipe];
        } catch (error) {
          if (!faults.has(key) && (!prune || given.prunes)) faults.set(key, error);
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
function workloadsOf(all: typeof SWEEP_DEFAULTS, contextTokens: number, given: SweepOptions) {
  const ascending = (values: number[]) => [...new Set(values)].sort((a, b) => a - b);
  const output = given.outputTokens ?? Math.min(all.outputTokens, contextTokens >> 1);
  const prompts = given.promptTokens ??
    all.promptTokens.map((tokens) => Math.max(1, Math.min(tokens, contextTokens - output)));
  const workloads = ascending(all.concurrency).flatMap((concurrency) =>
    ascending(prompts).map((prompt_tokens): Workload => (
      { prompt_tokens, output_tokens: output, concurrency }
    ))
  );
  for (const workload of workloads) checkContext(workload, contextTokens);
  return workloads;
}
