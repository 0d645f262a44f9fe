import process from "node:process";
import { messageOf } from "../lib/base/errors.ts";
import { warn } from "../lib/base/progress.ts";
import { formatBytes, formatPercent } from "../lib/base/units.ts";
import { fleetOptions, OPTIMIZE, optimize } from "../lib/jobs/optimize.ts";
import { storedPathOf } from "../lib/optimize/choice.ts";
import { describeOutcome, shownVariants } from "../lib/optimize/conclusion.ts";
import { DEFAULT_MODEL } from "../lib/optimize/options.ts";
import { type Outcome, type Result, RESULT_FORMAT } from "../lib/optimize/result.ts";
import { command, LIMIT_MISSED, print, recordTable, table } from "./cli.ts";
import { taskText } from "./evaluate_text.ts";
import { addFlags, givenOptions } from "./flags.ts";
import { addFleetFlags } from "./fleet_flags.ts";
import { optimizeOnFleet } from "./fleet_runs.ts";
import { trainingText } from "./training_text.ts";

/** What a shell reports of a program that Ctrl-C ended. */
const INTERRUPTED = 130;

const base = command(
  "optimize",
  "find the best variant for this machine and a budget",
  "optimize HuggingFaceTB/SmolLM2-135M-Instruct --max-latency-ms 8",
).argument(
  "[models...]",
  `Hub ids, checkpoint folders or GGUF files (default: ${DEFAULT_MODEL}, or one that suits --examples)`,
);

export default addFleetFlags(addFlags(base, OPTIMIZE.shape))
  .action(async (models, flags, self) => {
    const options = { ...givenOptions(self, OPTIMIZE.shape), models };
    if (flags.fleet !== undefined) {
      return await optimizeOnFleet(fleetOptions(options), flags, describe);
    }
    const stop = new AbortController();
    if (!flags.examples) process.on("SIGINT", () => stop.abort());
    const result = await optimize(options, stop.signal).catch((error) => {
      if (!stop.signal.aborted) throw error;
      console.error(`error: ${messageOf(error)}`);
      Deno.exit(INTERRUPTED);
    });
    print(flags, result, (own) => own.format === RESULT_FORMAT ? describe(own) : trainingText(own));
    result.warnings.forEach(warn);
    if (result.infeasibility) {
      console.error(`error: ${result.infeasibility.message}`);
      Deno.exitCode = LIMIT_MISSED;
    }
    if (stop.signal.aborted) Deno.exit(INTERRUPTED);
  });

function describe(
  { choice, baseline, stock, peer, gain, variants, frontier, reasons, report, task }: Result,
): string {
  const same = (a: Outcome, b?: Outcome | null) => JSON.stringify(a) === JSON.stringify(b);
  const several = variants.some(({ model }) => model !== baseline.model);
  const rows = shownVariants({ variants, stock, peer }).map((outcome) => {
    const measured = outcome.measured!;
    const role = same(outcome, choice)
      ? "choice"
      : same(outcome, baseline)
      ? "baseline"
      : same(outcome, stock)
      ? "stock"
      : same(outcome, peer)
      ? "peer"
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
        ((stock ?? baseline).measured!.decode_ms_per_token / measured.decode_ms_per_token).toFixed(
          2,
        )
      }x`,
      memory: formatBytes(measured.peak_memory_bytes),
      perplexity: measured.perplexity?.toFixed(2) ?? "NaN",
      loss: formatPercent(measured.quality_loss!),
      OES: measured.oes?.toFixed(2) ?? "NaN",
      ...measured.accuracy !== undefined && { accuracy: formatPercent(measured.accuracy) },
      ...outcome.replay && { "p95 ms": outcome.replay.p95_ms?.toFixed(0) ?? "failed" },
    };
  });
  const paths = [...choice ? [["model", choice.path!], ["result", storedPathOf({ report })]] : [], [
    "report",
    report!,
  ]];
  return [
    gain && reasons[0],
    recordTable(rows, 2),
    reasons.slice(gain ? 1 : 0).join("\n"),
    task && `The choice on your prompts:\n${taskText(task)}`,
    table(paths, 2),
  ]
    .filter(Boolean).join("\n\n");
}
