/**
 * Lathe's public API. All that is exported here is promised to keep working in later releases.
 * Each function loads its runtime when it is first called.
 *
 * @module
 */
import { InputError } from "./base/errors.ts";
import type { EngineName } from "./runtimes/engine.ts";
import type { CompileOptions } from "./variant/compile.ts";
import type { Variant } from "./variant/variant.ts";
import type { HostProfile } from "./host/profile.ts";
import type { ServeJobOptions } from "./jobs/serve.ts";
import type { Quality } from "./measure/quality.ts";
import type { TaskScore } from "./measure/task_score.ts";
import type { Options } from "./optimize/options.ts";
import type { recommendGpus } from "./planner/plan.ts";
import type { Result } from "./optimize/result.ts";
import {
  displayedFigures,
  displayedHost,
  displayedPlan,
  displayedResult,
} from "./report/display.ts";

export { InputError };
export type { Options as OptimizeOptions, Result as OptimizeResult };

/** As `lathe profile`. */
export async function profile(): Promise<HostProfile> {
  return displayedHost(await (await import("./host/profile.ts")).profileHost());
}

/** As `lathe optimize`, with its flags as snake_case keys. An impossible budget is not an error. */
export async function optimize(options: Options = {}): Promise<Result> {
  const { optimizeAndReport } = await import("./report/reported_choice.ts");
  return displayedResult(await optimizeAndReport(options));
}

/** As `lathe compile`. */
export async function compile(
  model: string,
  options: Pick<CompileOptions, "runtime" | "precision" | "prune" | "method" | "calibration"> & {
    max_size?: number;
  } = {},
): Promise<Omit<Variant, "layout"> & { warnings: string[] }> {
  const { compile } = await import("./variant/compile.ts");
  const { buildWarnings } = await import("./measure/build_check.ts");
  const built = await compile(model, { ...options, maxSize: options.max_size });
  const { layout: _, ...variant } = built;
  return { ...displayedFigures(variant), warnings: await buildWarnings(model, built) };
}

/** As `lathe evaluate`. */
export async function evaluate(
  target: string,
  options: {
    text?: string;
    window?: number;
    max_tokens?: number;
    baseline?: string;
    engine?: EngineName;
    prompts?: string;
    system?: string;
    input_column?: string;
  } = {},
): Promise<Quality & Partial<TaskScore> & { engine: string }> {
  const { evaluateTarget } = await import("./measure/quality_target.ts");
  return displayedFigures(
    await evaluateTarget(target, {
      ...options,
      maxTokens: options.max_tokens,
      inputColumn: options.input_column,
    }),
  );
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

/** As `lathe plan`, with the fields of `POST /recommend`. */
export async function plan(
  request: Parameters<typeof recommendGpus>[0],
): ReturnType<typeof recommendGpus> {
  return displayedPlan(await (await import("./planner/plan.ts")).recommendGpus(request));
}
