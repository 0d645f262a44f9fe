import { Option } from "commander";
import { warn } from "../lib/base/progress.ts";
import { formatBytes, formatPercent } from "../lib/base/units.ts";
import { describeOutcome, shownVariants } from "../lib/optimize/conclusion.ts";
import { DEFAULT_BUILDS, DEFAULT_MODEL } from "../lib/optimize/options.ts";
import type { Outcome, Result } from "../lib/optimize/result.ts";
import { MAX_SEQUENCES } from "../lib/runtimes/engine.ts";
import { RUNTIME_NAMES } from "../lib/runtimes/registry.ts";
import { addBudgetFlags, optionsFrom } from "./budget_flags.ts";
import {
  command,
  LIMIT_MISSED,
  positiveNumber,
  print,
  recordTable,
  share,
  table,
  wholeNumber,
} from "./cli.ts";
import { taskText } from "./evaluate_text.ts";
import { addTaskFlags, exampleOptionsFrom } from "./example_flags.ts";
import { addFleetFlags } from "./fleet_flags.ts";
import { optimizeOnFleet } from "./fleet_runs.ts";
import { addMethodFlags } from "./recipe_flags.ts";
import { addWorkloadFlags, ENGINE } from "./workload_flags.ts";

export default addFleetFlags(addTaskFlags(addMethodFlags(addWorkloadFlags(addBudgetFlags(
  command(
    "optimize",
    "find the best variant for this machine and a budget",
    "optimize HuggingFaceTB/SmolLM2-135M-Instruct --max-latency-ms 8",
  ),
)))))
  .argument("[models...]", `Hub ids, checkpoint folders or GGUF files (default: ${DEFAULT_MODEL})`)
  .option("--text <file>", "judge quality on this text or these chats (default: built-in text)")
  .option("--max-tokens <n>", "how much of it to read (default: 4096)", wholeNumber(2))
  .option("--window <n>", "tokens read at once (default: 1024)", wholeNumber(2))
  .option("--prompts <file>", "grade the answers to these: JSON Lines or CSV")
  .option("--max-accuracy-loss <share>", "points of that accuracy, like 5%", share)
  .option("--requests <file>", "replay these, and choose the slots and settings for them")
  .addOption(
    new Option("--users <n>", "clients that send them (default: 1)").argParser(
      wholeNumber(1, MAX_SEQUENCES),
    ).conflicts("concurrency"),
  )
  .option("--max-p95-ms <ms>", "for whole requests, proved by replay", positiveNumber)
  .addOption(new Option("--runtime <name>", "search only this one").choices(RUNTIME_NAMES))
  .addOption(ENGINE)
  .option("--max-minutes <n>", "give the best that can be had in this time", positiveNumber)
  .option("--draft <model>", "compress this smaller model to guess ahead for the choice")
  .option(
    "--max-builds <n>",
    `variants to try; 0 only compares the given ones (default: ${DEFAULT_BUILDS})`,
    wholeNumber(0, 1000),
  )
  .option("--remeasure", "time everything again")
  .option("--no-save", "leave the choice that serve uses as it is")
  .action(async (models, flags, self) => {
    // The requests themselves tell the lengths that were not given.
    const given = Object.entries(flags).filter(([name]) =>
      self.getOptionValueSource(name) !== "default"
    );
    const { system } = await exampleOptionsFrom(flags);
    const options = optionsFrom(models, { ...Object.fromEntries(given), system });
    if (flags.fleet !== undefined) {
      return await optimizeOnFleet(options, flags, describe);
    }
    const result = await (await import("../lib/report/reported_choice.ts")).optimizeAndReport(
      options,
    );
    print(flags, result, describe);
    result.warnings.forEach(warn);
    if (result.infeasibility) {
      console.error(`error: ${result.infeasibility.message}`);
      Deno.exitCode = LIMIT_MISSED;
    }
  });

function describe(
  { choice, baseline, stock, variants, frontier, reasons, report, task }: Result,
): string {
  const same = (a: Outcome, b?: Outcome | null) => JSON.stringify(a) === JSON.stringify(b);
  const several = variants.some(({ model }) => model !== baseline.model);
  const rows = shownVariants({ variants, stock }).map((outcome) => {
    const measured = outcome.measured!;
    const role = same(outcome, choice)
      ? "choice"
      : same(outcome, baseline)
      ? "baseline"
      : same(outcome, stock)
      ? "stock"
      : frontier.some((each) => same(outcome, each))
      ? "frontier"
      : "";
    return {
      "": role,
      variant: `${several ? `${outcome.model.split(/[\\/]/).at(-1)} ` : ""}${
        describeOutcome(outcome)
      }`,
      threads: outcome.threads,
      "ms/token": measured.decode_ms_per_token.toFixed(2),
      predicted: outcome.predicted?.decode_ms_per_token.toFixed(2) ?? "",
      speed: `${
        (baseline.measured!.decode_ms_per_token / measured.decode_ms_per_token).toFixed(2)
      }x`,
      memory: formatBytes(measured.peak_memory_bytes),
      perplexity: measured.perplexity?.toFixed(2) ?? "NaN",
      loss: formatPercent(measured.quality_loss!),
      OES: measured.oes?.toFixed(2) ?? "NaN",
      ...measured.accuracy !== undefined && { accuracy: formatPercent(measured.accuracy) },
      ...outcome.replay && { "p95 ms": outcome.replay.p95_ms?.toFixed(0) ?? "failed" },
    };
  });
  const paths = [...choice ? [["model", choice.path!]] : [], ["report", report!]];
  return [
    recordTable(rows, 2),
    reasons.join("\n"),
    task && `The choice on your prompts:\n${taskText(task)}`,
    table(paths, 2),
  ]
    .filter(Boolean).join("\n\n");
}
