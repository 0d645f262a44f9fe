import { formatBytes, formatPercent } from "../lib/base/units.ts";
import { usableThreads } from "../lib/host/limits.ts";
import { SWEEP, sweep, sweepJobs } from "../lib/jobs/sweep.ts";
import { describeJob } from "../lib/optimize/job.ts";
import type { SweepResult } from "../lib/optimize/sweep.ts";
import { SWEEP_DEFAULTS } from "../lib/optimize/sweep_plan.ts";
import { command, print, table } from "./cli.ts";
import { addFlags, givenOptions } from "./flags.ts";
import { addFleetFlags } from "./fleet_flags.ts";
import { sweepOnFleet } from "./fleet_runs.ts";

const base = command(
  "sweep",
  "Build and measure a grid of variants. Run it again to resume",
  "sweep distilbert/distilgpt2 --precision q8,q4 --prune 0,0.2",
).argument("[models...]", `Hub ids or checkpoint folders (default: ${SWEEP_DEFAULTS.models})`);

export default addFleetFlags(addFlags(base, SWEEP.shape))
  .option("--dry-run", "list the jobs, and run none")
  .action(async (models: string[], flags, self) => {
    const options = { ...givenOptions(self, SWEEP.shape), ...models.length && { models } };
    if (usableThreads() === 1 && !flags.fleet && !flags.synthetic) options.threads ??= ["all"];
    if (flags.dryRun) {
      const jobs = await sweepJobs(options);
      return print(flags, { jobs }, () => jobs.map(describeJob).join("\n"));
    }
    if (flags.fleet !== undefined) {
      return await sweepOnFleet(await sweepJobs(options), flags, asText);
    }
    const result = await sweep(options);
    print(flags, result, asText);
    if (result.failures.length) Deno.exitCode = 1;
  });

/** One line a variant, for its first settings and workload. */
function asText({ rows, jobs, remaining, failures, path }: SweepResult): string {
  const lines = [...Map.groupBy(rows, ({ variant }) => variant.id).values()].map((same) => {
    const { model, runtime, precision, prune } = same[0].variant;
    const timing = same.find((row) => row.kind === "timing");
    return [
      model,
      runtime,
      precision,
      formatPercent(prune, 0),
      String(timing?.settings.threads ?? ""),
      timing?.measured.decode_ms_per_token.toFixed(2) ?? "",
      timing ? formatBytes(timing.measured.peak_memory_bytes) : "",
      same.find((row) => row.kind === "quality")?.quality.perplexity.toFixed(2) ?? "",
    ];
  });
  const head = ["Model", "Runtime", "Precision", "Pruned", "Threads", "ms/token", "Memory"];
  return [
    ...lines.length ? [table([[...head, "Perplexity"], ...lines], 3)] : [],
    `${jobs - remaining} of ${jobs} jobs are done${
      failures.length ? `, and ${failures.length} failed` : ""
    }. Their ${rows.length} rows are in ${path}`,
    ...remaining ? ["Run the same command to go on."] : [],
  ].join("\n");
}
