import { existsSync } from "node:fs";
import type { z } from "zod";
import { InputError } from "../base/errors.ts";
import { option, optionsIn, parseOptions, SHARE } from "../base/options.ts";
import { OPTIONS, type Options } from "../optimize/options.ts";
import type { Result } from "../optimize/result.ts";
import { COURSE_OPTIONS, refuseIgnored, TRAINING_OPTIONS } from "../optimize/training/options.ts";
import type { TrainingResult } from "../optimize/training/result.ts";
import { MAX_SLOTS } from "../runtimes/engine.ts";

/** Servers and fleets take only `OPTIONS`, so that no client has one read a file or call a URL. */
export const OPTIMIZE = OPTIONS.extend({
  ...TRAINING_OPTIONS,
  min_accuracy: option(SHARE, "<share>", "with --examples (default: within a point of the best)"),
});
export type OptimizeOptions = z.input<typeof OPTIMIZE>;

const WITH_EXAMPLES: (keyof OptimizeOptions)[] = [
  "models",
  "model",
  "min_accuracy",
  "max_latency_ms",
  "max_p95_ms",
  "max_memory",
  "users",
  "concurrency",
  "context_tokens",
  "threads",
  "remeasure",
  "save",
];

/**
 * Trains for the task if there are `examples`, and else compresses. Writes the result's page.
 * @param stop Ends a search without examples with the best so far. The process should then end too.
 */
export async function optimize(
  given: OptimizeOptions = {},
  stop?: AbortSignal,
): Promise<Result | TrainingResult> {
  const options = parseOptions(OPTIMIZE, given);
  refuseIgnored(given, {
    training: [...WITH_EXAMPLES, ...Object.keys(COURSE_OPTIONS)],
    plain: Object.keys(OPTIONS.shape),
  });
  if (!options.examples) {
    const { optimizeAndReport } = await import("../report/reported_choice.ts");
    return await optimizeAndReport(optionsIn(OPTIONS.shape, given), stop);
  }
  const { model, models = [], min_accuracy, max_latency_ms, max_p95_ms, concurrency } = options;
  const { users = concurrency } = options;
  if (options.users && concurrency) {
    throw new InputError("--users says how many requests come at once: give no --concurrency");
  }
  if (users && users > MAX_SLOTS) throw new InputError(`--users can be at most ${MAX_SLOTS} here`);
  if (min_accuracy && min_accuracy > 1) throw new InputError("--min-accuracy can be at most 100%");
  const result = await (await import("../optimize/training/search.ts")).optimizeForTask({
    ...options,
    models: [model ?? [], models].flat(),
    users,
    limits: { min_accuracy, max_latency_ms, max_p95_ms, max_memory_bytes: options.max_memory },
  });
  if (!existsSync(result.report)) {
    await (await import("../report/training_page.ts")).writeTrainingPage(result);
  }
  return result;
}

/** What a fleet can take of them. */
export function fleetOptions(given: OptimizeOptions): Options {
  if (given.examples) throw new InputError("--examples cannot be used with --fleet: train here");
  refuseIgnored(given, { training: [], plain: Object.keys(OPTIONS.shape) });
  return optionsIn(OPTIONS.shape, given);
}
