// What only the notebooks show of their runs.
import { shellWords } from "../base/shell.ts";
import { type Options, parseOptions } from "../optimize/options.ts";
import type { Plan } from "../optimize/plan.ts";
import type { Budget, Result } from "../optimize/result.ts";
import { observations } from "../policy/features.ts";
import { currentPolicy } from "../policy/policy.ts";
import { Predictor } from "../policy/predictor.ts";
import type { Chart } from "../report/chart.ts";
import { compileCommand } from "../report/commands.ts";
import type { View } from "../report/display.ts";
import { hostCells } from "../report/hosts.ts";
import { scatter } from "../report/plots.ts";
import { stockBlocks } from "../report/stock_section.ts";
import { chosen } from "../report/sweep.ts";
import { facts } from "../report/table.ts";
import { recipeName, summaryOf } from "../report/variants.ts";
import type { MainJobResult } from "../site/benchmarks.ts";
import { rivalsBlocks } from "../site/rivals_section.ts";
import type { Chosen, runSweep } from "./runs.ts";

type Swept = NonNullable<Awaited<ReturnType<typeof runSweep>>["value"]>;

/** The budget that `optimize` would take from these options, with its defaults. */
export function budgetOf(options: Options): Budget {
  return parseOptions(options).budget;
}

export function besideStock(result: Result & Pick<MainJobResult, "rivals">): View[] {
  const views = [...stockBlocks(result), ...rivalsBlocks([{ result, rivals: result.rivals }])];
  return views.length ? views : ["No stock file can be made of this model."];
}

export function howToServe({ command }: Chosen<object>): View[] {
  return [command ? { code: command } : "Nothing meets the limits, so there is nothing to serve."];
}

export function hostViews({ host }: Plan): View[] {
  if (!host) return ["Set requests_per_s to have hosts counted."];
  return [
    host.each_host ? facts("Hosts", { "Processor": host.cpu, ...hostCells(host) }) : host.verdict,
  ];
}

/** How to have a plan's times measured, and its variant served. */
export function nextSteps({ host }: Plan): View[] {
  if (!host?.variant) return ["There is nothing to run on this host."];
  const { path } = host.variant;
  const serve = path ? `lathe serve ${shellWords(path)}` : "lathe serve";
  return [{ code: [...host.measure_commands, serve].join("\n") }];
}

/** The variant of a sweep that meets a budget best, and how to serve it. */
export function bestOfSweep(swept: Swept, options: Options): View[] {
  const { choice } = chosen(swept, budgetOf(options));
  if (!choice) return ["No variant of this grid meets the budget."];
  const { id } =
    swept.rows.find(({ variant }) => recipeName(variant) === recipeName(choice))!.variant;
  const code = swept.isLocal
    ? `lathe serve ${shellWords(id)}`
    : `${compileCommand(choice)}\nlathe serve PATH  # the path that compile prints`;
  return [summaryOf(choice), { code }];
}

/** The policy is told nothing of these timings but the host's profile. */
export async function predictionChart({ rows, host }: Swept): Promise<Chart> {
  const predictor = new Predictor((await currentPolicy()).policy, host);
  return scatter(
    "Predicted against measured",
    { x: "Measured ms per token", y: "Predicted ms per token", log: "xy", diagonal: true },
    observations(rows).map((row) => ({
      x: row.measured.decode_ms_per_token,
      y: predictor.predictCase(row).decode_ms_per_token,
      series: row.variant.precision,
      label: recipeName(row.variant),
    })),
  );
}
