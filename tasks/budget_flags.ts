import { type Command, Option } from "commander";
import { OPTIONS, type Options } from "../lib/optimize/options.ts";
import { OBJECTIVES } from "../lib/optimize/result.ts";
import { bytes, positiveNumber, share, snakeCased } from "./cli.ts";

export function addBudgetFlags(command: Command): Command {
  const objective = new Option(
    "--objective <name>",
    "default: speed, or quality under a limit on latency or memory",
  );
  return command
    .addOption(objective.choices(OBJECTIVES))
    .option("--max-latency-ms <ms>", "for each generated token", positiveNumber)
    .option("--max-first-token-ms <ms>", "from the prompt to the first token", positiveNumber)
    .option("--max-memory <size>", "peak memory, like 2GiB", bytes)
    .option(
      "--max-quality-loss <share>",
      "rise in perplexity (default: 5% for the speed and memory objectives)",
      share,
    )
    .option("--max-kl <nats>", "divergence from the baseline, per token", positiveNumber);
}

export function hasBudget(flags: Record<string, unknown>): boolean {
  return ["objective", "maxLatencyMs", "maxFirstTokenMs", "maxMemory", "maxQualityLoss", "maxKl"]
    .some((flag) => flags[flag] !== undefined);
}

/** Those of a command's flags that are options of `optimize`. */
export function optionsFrom(models: string[], flags: Record<string, unknown>): Options {
  const entries = Object.entries(snakeCased(flags))
    // `serve --no-model` gives a `model` that is no name.
    .filter(([key]) => key in OPTIONS.shape && key !== "model");
  return { ...Object.fromEntries(entries), models };
}
