import { Option } from "commander";
import { InputError } from "../lib/base/errors.ts";
import { userPath } from "../lib/base/paths.ts";
import { warn } from "../lib/base/progress.ts";
import { formatBytes, formatPercent } from "../lib/base/units.ts";
import { METHODS } from "../lib/compress/method.ts";
import { usableThreads } from "../lib/host/limits.ts";
import { isDisturbed } from "../lib/measure/rows.ts";
import { exportRows } from "../lib/measure/store.ts";
import { MAX_SEQUENCES, MAX_THREADS, MAX_TOKENS } from "../lib/runtimes/engine.ts";
import { describeJob, type Job } from "../lib/optimize/job.ts";
import type { SweepResult } from "../lib/optimize/sweep.ts";
import { planSweep, SWEEP_DEFAULTS } from "../lib/optimize/sweep_plan.ts";
import { planSyntheticSweep } from "../lib/optimize/sweep_synthetic.ts";
import { command, positiveNumber, print, share, table, wholeNumber } from "./cli.ts";
import { addFleetFlags } from "./fleet_flags.ts";
import { sweepOnFleet } from "./fleet_runs.ts";
import { ENGINE } from "./workload_flags.ts";

/** Takes `a,b`, and the flag given twice. */
function listOf<T>(parse: (text: string) => T): (text: string, before?: T[]) => T[] {
  return (text, before = []) => [...before, ...text.split(",").map((item) => parse(item.trim()))];
}

const words = listOf((text) => text.toLowerCase());
const threads = listOf((text) => text === "all" ? text : wholeNumber(1, MAX_THREADS)(text));
const tokens = wholeNumber(1, MAX_TOKENS);
const usual = (name: keyof typeof SWEEP_DEFAULTS) => `(default: ${SWEEP_DEFAULTS[name]})`;

const grid = [
  new Option("--runtime <list>", usual("runtimes")).argParser(words),
  new Option("--precision <list>", usual("precisions")).argParser(words),
  new Option("--prune <list>", usual("prunes")).argParser(listOf(share)),
  new Option("--threads <list>", usual("threads")).argParser(threads),
  new Option("--prompt-tokens <list>", usual("promptTokens")).argParser(listOf(tokens)),
  new Option("--output-tokens <n>", usual("outputTokens")).argParser(tokens),
  new Option("--concurrency <list>", usual("concurrency"))
    .argParser(listOf(wholeNumber(1, MAX_SEQUENCES))),
  new Option("--rounds <n>", `requests to time ${usual("rounds")}`).argParser(wholeNumber(1, 100)),
  new Option("--quality-tokens <n>", `text to score; 0 for none ${usual("qualityTokens")}`)
    .argParser(wholeNumber(0, MAX_TOKENS)),
  new Option("--method <name>", "how to compress, as for compile").choices(METHODS),
];

export default grid.reduce(
  (sweep, option) => sweep.addOption(option.conflicts("synthetic")),
  addFleetFlags(command(
    "sweep",
    "Build and measure a grid of variants. Run it again to resume",
    "sweep distilbert/distilgpt2 --precision q8,q4 --prune 0,0.2",
  )),
)
  .argument("[models...]", `Hub ids or checkpoint folders ${usual("models")}`)
  .option("--synthetic", "in place of the grid, time many shapes with synthetic weights")
  .option("--seed <n>", "with --synthetic: which shapes and workloads", wholeNumber(0), 1)
  .addOption(ENGINE)
  .option("--dry-run", "list the jobs, and run none")
  .option("--prepare-only", "build and score, and leave the timing for when the host is quiet")
  .option("--retime-busy", "time again what was timed on a busy host")
  .option("--max-jobs <n>", "stop after this many jobs", wholeNumber())
  .option("--time-limit <s>", "start no job after this many seconds", positiveNumber)
  .option("--out <file>", "also write this sweep's rows to a JSON Lines file")
  .action(async (models: string[], flags) => {
    if (flags.qualityTokens > 0 && flags.qualityTokens < 32) {
      throw new InputError("--quality-tokens must be 0, or at least 32");
    }
    if (flags.synthetic && models.length) throw new InputError("--synthetic takes no model");
    const jobs: Job[] = flags.synthetic
      ? planSyntheticSweep(flags.seed, flags.engine)
      : await planSweep({
        models: models.length ? models : undefined,
        runtimes: flags.runtime,
        precisions: flags.precision,
        prunes: flags.prune,
        threads: flags.threads ?? (usableThreads() === 1 && !flags.fleet ? ["all"] : undefined),
        promptTokens: flags.promptTokens,
        outputTokens: flags.outputTokens,
        concurrency: flags.concurrency,
        rounds: flags.rounds,
        qualityTokens: flags.qualityTokens,
        method: flags.method,
        engine: flags.engine,
      });
    if (flags.dryRun) return print(flags, { jobs }, () => jobs.map(describeJob).join("\n"));
    if (flags.fleet !== undefined) return await sweepOnFleet(jobs, flags, asText);
    const { sweep } = await import("../lib/optimize/sweep.ts");
    const result = await sweep(jobs, { ...flags, timeLimitS: flags.timeLimit });
    if (flags.out) await exportRows(result.rows, userPath(flags.out));
    const busy = result.rows.filter((row) => row.kind === "timing" && isDisturbed(row.measured));
    if (busy.length) {
      warn(
        `${busy.length} rows met a busy host: run this again with --retime-busy when it is quiet`,
      );
    }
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
