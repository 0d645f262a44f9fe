/**
 * Lathe's public API. All that is exported here is promised to keep working in later releases.
 * Each function loads its runtime when it is first called.
 *
 * @module
 */
import type { z } from "zod";
import { InputError, LimitError } from "./base/errors.ts";
import type { HostProfile } from "./host/profile.ts";
import type { compile as compileJob } from "./jobs/compile.ts";
import type { EVALUATE, Evaluation } from "./jobs/evaluate.ts";
import type { OptimizeOptions } from "./jobs/optimize.ts";
import type { plan as planJob } from "./jobs/plan.ts";
import type { ServeJobOptions } from "./jobs/serve.ts";
import type { Result } from "./optimize/result.ts";
import type { TrainingResult } from "./optimize/training/result.ts";
import {
  displayedFigures,
  displayedHost,
  displayedPlan,
  displayedResult,
} from "./report/display.ts";

export { InputError, LimitError };
export type { OptimizeOptions, Result as OptimizeResult, TrainingResult };

/** As `lathe profile`. */
export async function profile(): Promise<HostProfile> {
  return displayedHost(await (await import("./host/profile.ts")).profileHost());
}

/** As `lathe optimize`, with its flags as snake_case keys. An impossible budget is not an error. */
export function optimize(options: OptimizeOptions & { examples: string }): Promise<TrainingResult>;
export function optimize(options?: OptimizeOptions): Promise<Result>;
export async function optimize(options: OptimizeOptions = {}): Promise<Result | TrainingResult> {
  return displayedResult(await (await import("./jobs/optimize.ts")).optimize(options));
}

/** As `lathe compile`. A variant that loses more than `max_quality_loss` is a `LimitError`. */
export const compile = (async (...args: Parameters<typeof compileJob>) =>
  displayedFigures(
    await (await import("./jobs/compile.ts")).compile(...args),
  )) as typeof compileJob;

/** As `lathe evaluate`. */
export async function evaluate(
  target: string,
  options: z.input<typeof EVALUATE> = {},
): Promise<Evaluation> {
  return displayedFigures(await (await import("./jobs/evaluate.ts")).evaluate(target, options));
}

/** As `lathe serve`: the targets, or else the last choice. Resolves once the models are warm. */
export async function serve(
  options: ServeJobOptions = {},
): Promise<{ url: string; close(): Promise<void> }> {
  const server = await (await import("./jobs/serve.ts")).serve(options);
  return {
    url: server.url,
    close: () => server.close(options.drain_s === undefined ? 0 : undefined),
  };
}

/** As `lathe plan`. With `gpu_id` it gives that GPU's prediction, in place of a ranking. */
export const plan = (async (options: Parameters<typeof planJob>[0]) => {
  const result = await (await import("./jobs/plan.ts")).plan(options);
  return "frontier" in result ? displayedPlan(result) : result;
}) as typeof planJob;
