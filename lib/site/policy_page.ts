import { counted, formatPercent } from "../base/units.ts";
import { type Target, TARGETS } from "../policy/cost_model.ts";
import type { Chart } from "../report/chart.ts";
import { picker, tiles } from "../report/markup.ts";
import { scatter } from "../report/plots.ts";
import { figure, percent, Table } from "../report/table.ts";
import type { PolicyResult } from "./benchmarks.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

const NAMES: Record<Target, { name: string; unit: string; scale: number }> = {
  decode_ms_per_token: { name: "Latency", unit: "ms per token", scale: 1 },
  first_token_ms: { name: "First token", unit: "ms", scale: 1 },
  peak_memory_bytes: { name: "Memory", unit: "MiB", scale: 2 ** -20 },
};

const errorCells = (scores: { median_error?: number; p90_error?: number }) => ({
  "Median error (%)": percent(scores.median_error),
  "p90 error (%)": percent(scores.p90_error),
});

function accuracyTable({ tests }: PolicyResult, target: Target): Table {
  return new Table(
    `${NAMES[target].name}: errors`,
    tests.map(({ name, engine, cpu, [target]: scores }) => ({
      "Test": `${name}: ${engine} on ${cpu}`,
      "Rows": scores.rows,
      ...errorCells(scores),
      "Without the forest (%)": percent(scores.without_forest.median_error),
      "Plain formula (%)": percent(scores.formula.median_error),
      "The same measurement again (%)": percent(scores.repeat_noise?.median_error),
      "Within the 90% interval (%)": percent(scores.coverage),
    })),
  );
}

function accuracyChart({ points }: PolicyResult, target: Target): Chart {
  const { name, unit, scale } = NAMES[target];
  return scatter(
    `${name} of shapes that training did not see`,
    { x: `Measured ${unit}`, y: `Predicted ${unit}`, log: "xy", diagonal: true },
    points.map((point) => ({
      x: point[target][0] * scale,
      y: point[target][1] * scale,
      series: point.concurrency > 1 ? "several sequences" : "one sequence",
      label: `${point.model} ${point.precision}, prompt of ${point.prompt_tokens}`,
    })),
  );
}

function accuracyBlocks(result: PolicyResult) {
  const { tests, training } = result;
  const heldOut = tests.find(({ name }) => name === "Shapes held out")!;
  return [
    tiles([
      ...TARGETS.map((target): [string, string] => [
        formatPercent(heldOut[target].median_error),
        `median error in ${NAMES[target].name.toLowerCase()}`,
      ]),
      [
        `${figure(training.training_s)} s`,
        `to train on ${counted(training.rows, "row")}, on ${training.cpu}`,
      ],
    ]),
    `These figures and the chart are of the ${heldOut.engine} engine on ${heldOut.cpu}. Each of ` +
    `${heldOut.shapes} model shapes is predicted by a policy that was trained without it. ` +
    "Most have synthetic weights. The plain formula is bytes over bandwidth for latency, " +
    "operations over compute for the first token, and the file's size for memory.",
    picker(
      "Target",
      TARGETS.map((target) => [
        NAMES[target].name,
        [accuracyChart(result, target), accuracyTable(result, target)],
      ]),
    ),
  ];
}

export const POLICY_PAGE: Topic = {
  name: "policy",
  label: "Policy",
  question: "How good are the predictions?",
  shippedOnly: true,
  sections: (evidence) => [
    ...benchmarkSection(evidence, "policy", "Predicted against measured", accuracyBlocks),
  ],
};
