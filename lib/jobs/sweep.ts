import { z } from "zod";
import { InputError } from "../base/errors.ts";
import {
  flagName,
  NAME,
  option,
  optionsIn,
  parseOptions,
  POSITIVE,
  toggle,
  wholeNumber,
} from "../base/options.ts";
import { userPath } from "../base/paths.ts";
import { warn } from "../base/progress.ts";
import { isDisturbed } from "../measure/rows.ts";
import { ENGINE_OPTIONS } from "../measure/run_options.ts";
import { exportRows } from "../measure/store.ts";
import type { Job } from "../optimize/job.ts";
import type { SweepResult } from "../optimize/sweep.ts";
import { GRID_OPTIONS, planSweep } from "../optimize/sweep_plan.ts";
import { planSyntheticSweep } from "../optimize/sweep_synthetic.ts";

export const SWEEP = z.strictObject({
  ...GRID_OPTIONS,
  engine: ENGINE_OPTIONS.engine,
  synthetic: toggle("in place of the grid, time many shapes with synthetic weights"),
  seed: option(wholeNumber(0), "<n>", "with --synthetic: which shapes and workloads").default(1),
  prepare_only: toggle("build and score, and leave the timing for when the host is quiet"),
  retime_busy: toggle("time again what was timed on a busy host"),
  max_jobs: option(wholeNumber(), "<n>", "stop after this many jobs"),
  time_limit: option(POSITIVE, "<s>", "start no job after this many seconds"),
  out: option(NAME, "<file>", "also write this sweep's rows to a JSON Lines file"),
});

export async function sweepJobs(given: z.input<typeof SWEEP> = {}): Promise<Job[]> {
  const { synthetic, seed, engine, ...options } = parseOptions(SWEEP, given);
  const grid = optionsIn(GRID_OPTIONS, options);
  if (!synthetic) return await planSweep(grid, engine);
  const [stray] = Object.keys(grid);
  if (!stray) return planSyntheticSweep(seed, engine);
  throw new InputError(`--synthetic takes no ${stray === "models" ? "model" : flagName(stray)}`);
}

/** Builds and measures variants on this host. The same options go on where they stopped. */
export async function sweep(given: z.input<typeof SWEEP> = {}): Promise<SweepResult> {
  const options = parseOptions(SWEEP, given);
  const { runJobs } = await import("../optimize/sweep.ts");
  const result = await runJobs(await sweepJobs(given), {
    prepareOnly: options.prepare_only,
    retimeBusy: options.retime_busy,
    maxJobs: options.max_jobs,
    timeLimitS: options.time_limit,
  });
  if (options.out) await exportRows(result.rows, userPath(options.out));
  const busy = result.rows.filter((row) => row.kind === "timing" && isDisturbed(row.measured));
  if (busy.length) {
    warn(`${busy.length} rows met a busy host: run this again with --retime-busy when it is quiet`);
  }
  return result;
}
