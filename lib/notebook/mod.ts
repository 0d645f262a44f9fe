/** What the notebooks use. Unlike lib/mod.ts, it may change from one release to the next. */
import { InputError } from "../base/errors.ts";
import * as host from "../host/profile.ts";
import { shippedPath } from "../base/paths.ts";
import { denoArguments, outputOf } from "../base/subprocess.ts";
import { optimize as optimizeJob, type OptimizeOptions } from "../jobs/optimize.ts";
import type { Row } from "../measure/rows.ts";
import { shippedRows } from "../measure/store.ts";
import { readShape } from "../model/checkpoint.ts";
import { parameterCount } from "../model/transformer.ts";
import { readResult } from "../optimize/choice.ts";
import { type Options, parseOptions } from "../optimize/options.ts";
import type { Budget } from "../optimize/result.ts";
import type { TrainingResult } from "../optimize/training/result.ts";
import * as planner from "../planner/plan.ts";
import { displayedHost, displayedPlan, displayedResult } from "../report/display.ts";
import { scenariosOf } from "../report/sweep.ts";
import type { ServingResult } from "../site/benchmarks.ts";

export { median, relativeError } from "../math/stats.ts";
export { shippedRows } from "../measure/store.ts";
export { sweep } from "../jobs/sweep.ts";
export { observations } from "../policy/features.ts";
export { Predictor } from "../policy/predictor.ts";
export { trainPolicy } from "../policy/train.ts";
export { displayedHost, displayedResult } from "../report/display.ts";
export { frontierChart } from "../report/frontier.ts";
export { ceilingChart, computeChart } from "../report/host.ts";
export { bars, scatter } from "../report/plots.ts";
export { chosen, scenariosOf, scenarioTable } from "../report/sweep.ts";
export { facts, percent, Table } from "../report/table.ts";
export { confidenceChart, confusionTable } from "../report/training_page.ts";
export { nameOf, recipeName, summaryOf } from "../report/variants.ts";
export { ladderOf, ladderTable, pruningChart } from "../site/compression_page.ts";
export { stockChart } from "../site/compression_benchmarks.ts";
export { shippedEvidence } from "../site/evidence.ts";
export { bandwidthChart, hostsOf } from "../site/host_page.ts";
export { peersChart } from "../site/engine_section.ts";
export { plannerAccuracyChart } from "../site/planner_page.ts";
export { accuracyTable, trainingTable } from "../site/policy_page.ts";
export * from "../site/serving_charts.ts";
export { draftChart } from "../site/speculation_section.ts";
export { timingTable } from "../site/sweep_page.ts";
export { rivalTable } from "../site/tasks_page.ts";
export { dataFrame } from "./frame.ts";

export const optimize = (options: OptimizeOptions) => optimizeJob(options).then(displayedResult);
export const profileHost = () => host.profileHost().then(displayedHost);
export const recommendGpus = (...args: Parameters<typeof planner.recommendGpus>) =>
  planner.recommendGpus(...args).then(displayedPlan);

/** The budget that `optimize` would take from these options, with its defaults. */
export function budgetOf(options: Options): Budget {
  return parseOptions(options).budget;
}

/** The rows of the sweep that comes with Lathe, for these models. */
export async function shippedSweep(...models: string[]): Promise<Row[]> {
  const rows = await shippedRows();
  const [{ host: { key }, variants }] = scenariosOf(rows);
  const swept = new Set(variants.map(({ model }) => model));
  const absent = models.find((model) => !swept.has(model));
  if (absent !== undefined) {
    throw new InputError(
      `Lathe comes with no sweep of ${absent}: set live to true, or use ${[...swept].join(" or ")}`,
    );
  }
  return rows.filter((row) => row.host.key === key && models.includes(row.variant.model));
}

/** The sample messages, and what `optimize --examples` made of them. */
export async function shippedMessages() {
  const [file, result] = ["messages.csv", "result.json"]
    .map((name) => shippedPath("data", "shop", name));
  return { file, result: await readResult(result) as TrainingResult };
}

/** Downloads at most the model's config. */
export async function parametersOf(model: string): Promise<number> {
  const known = (await shippedRows()).find(({ variant }) =>
    variant.model === model && !variant.prune
  );
  return known?.variant.parameters ?? parameterCount(await readShape(model));
}

/** Starts servers on this machine, and times the model in 4 bits on both runtimes. */
export async function measureServing(model: string, rounds = 3): Promise<ServingResult> {
  const args = ["bench", "serving", "--model", model, "--rounds", `${rounds}`, "--json"];
  const line = denoArguments("tasks/main.ts", ...args);
  return JSON.parse(await outputOf(Deno.execPath(), line, `Cannot time ${model}`));
}
