import { formatPercent } from "../base/units.ts";
import { type Target, TARGETS } from "../policy/cost_model.ts";
import type { Policy } from "../policy/policy.ts";
import type { Chart } from "../report/chart.ts";
import { picker, tiles } from "../report/markup.ts";
import { scatter } from "../report/plots.ts";
import { figure, percent, Table } from "../report/table.ts";
import { counted } from "../report/variants.ts";
import type { PolicyResult, PolicyScores } from "./benchmarks.ts";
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

/** What training found on the shapes that it held out. */
export function trainingTable({ runtimes }: Policy): Table {
  return new Table(
    "Errors on held-out shapes",
    Object.entries(runtimes).flatMap(([runtime, { rows, shapes, models }]) =>
      TARGETS.map((target) => ({
        "Runtime": runtime,
        "Target": NAMES[target].name,
        "Rows": rows,
        "Shapes": shapes,
        ...errorCells(models[target]),
        "Weight of the forest": models[target].forest_weight,
      }))
    ),
  );
}

export function accuracyTable(result: PolicyResult, target: Target): Table {
  const { held_out_shapes: heldOut, repeat_noise: noise } = result;
  const tests: [string, PolicyScores][] = [
    ["Shapes held out", heldOut],
    ["Shapes held out, onnx", heldOut.onnx],
    ["Shapes held out, gguf", heldOut.gguf],
    ["Real weights, trained on synthetic", result.real_from_synthetic],
  ];
  if (result.lathe_engine) tests.push(["Shapes held out, Lathe's engine", result.lathe_engine]);
  for (const { hardware, with_probes, profile_only } of result.cold_start) {
    const host = `Unseen host (${hardware.cpu}, ${counted(hardware.threads, "thread")})`;
    tests.push([`${host}, after probes`, with_probes], [`${host}, profile only`, profile_only]);
  }
  return new Table(`${NAMES[target].name}: errors`, [
    ...tests.filter(([, { rows }]) => rows).map(([name, scores]) => ({
      "Test": name,
      "Rows": scores.rows,
      ...errorCells(scores[target]),
      "Within the 90% interval (%)": percent(scores[target].coverage),
      "Its farther end, typically (%)": percent(scores[target].median_reach),
      "Plain formula's median error (%)": percent(scores[target].formula.median_error),
    })),
    ...noise.pairs
      ? [{
        "Test": "The same measurement again",
        "Rows": noise.pairs,
        ...errorCells(noise[target]),
      }]
      : [],
  ]);
}

function accuracyChart({ points }: PolicyResult, target: Target): Chart {
  const { name, unit, scale } = NAMES[target];
  return scatter(
    `${name} of shapes that training did not see`,
    { x: `Measured ${unit}`, y: `Predicted ${unit}`, log: "xy", diagonal: true },
    points.held_out_shapes.map((point) => ({
      x: point[target][0] * scale,
      y: point[target][1] * scale,
      series: point.runtime,
      label: `${point.model} ${point.precision}, prompt of ${point.prompt_tokens}`,
    })),
  );
}

function accuracyBlocks(result: PolicyResult) {
  const { held_out_shapes: heldOut, training } = result;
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
    `Each of ${heldOut.shapes} model shapes is predicted by a policy that was trained without it. ` +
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
