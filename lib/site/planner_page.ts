import { shellWords } from "../base/shell.ts";
import { formatPercent } from "../base/units.ts";
import { median } from "../math/stats.ts";
import { type Planner, shippedPlanner } from "../planner/planner.ts";
import { gpuFrontier, recommend } from "../planner/recommend.ts";
import { type GpuResult, RECOMMEND_REQUEST } from "../planner/schemas.ts";
import type { Chart } from "../report/chart.ts";
import { cheapestOf, costChart, GPU_CREDIT, gpuCells } from "../report/gpus.ts";
import { type Block, picker, source, tiles } from "../report/markup.ts";
import { scatter } from "../report/plots.ts";
import { percent, Table } from "../report/table.ts";
import type { PlannerResult } from "./benchmarks.ts";
import { hostsBlocks } from "./hosts_section.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

const FIRST_MODEL = "llama2-70b";

/** Each GPU on the framework that its vendor tunes, where the intervals are narrowest. */
function modelBlocks(planner: Planner, model_name: string): Block[] {
  const plan = (framework: string, gpu_count: number) =>
    recommend(planner, RECOMMEND_REQUEST.parse({ model_name, framework, gpu_count }));
  const isNvidia = ({ vendor }: GpuResult) => vendor.toLowerCase() === "nvidia";
  const cards = [1, 2, 4, 8].find((count) => plan("tensorrt", count).frontier.length > 1) ?? 8;
  const gpus = ["tensorrt", "vllm"].flatMap((framework) => {
    const { frontier, dominated } = plan(framework, cards);
    return [...frontier, ...dominated].filter((gpu) => isNvidia(gpu) === (framework !== "vllm"));
  }).sort((a, b) => (b.cost_efficiency ?? 0) - (a.cost_efficiency ?? 0));
  const frontier = gpuFrontier(gpus);
  return [
    cheapestOf(gpus),
    costChart(model_name, gpus),
    new Table(
      `GPUs for ${model_name}, predicted`,
      gpus.map((gpu) => gpuCells(gpu, frontier.includes(gpu))),
    ),
    source(
      `lathe plan ${shellWords(model_name)} --gpu-count ${cards} --framework tensorrt`,
      `for NVIDIA, and vllm for the others. Most prices are of ${planner.version.pricing_snapshot_date}.`,
    ),
  ];
}

function plannerAccuracyChart({ predictions }: PlannerResult): Chart {
  return scatter(
    "Each GPU, predicted without its own results",
    { x: "MLPerf's median, tokens/s", y: "Predicted tokens/s", log: "xy", diagonal: true },
    predictions.map((each) => ({
      x: median(each.measured_tokens_per_s),
      y: each.predicted_tokens_per_s,
      series: each.model,
      label: `${each.gpu_id}, ${each.scenario}, ${each.round}`,
    })),
  );
}

function accuracyBlocks(result: PlannerResult): Block[] {
  const { held_out_gpu, baseline, held_out_round, by_gpu } = result;
  return [
    tiles([
      [
        formatPercent(held_out_gpu.median_error),
        `median error on ${held_out_gpu.rows} submissions`,
      ],
      [formatPercent(baseline.median_error), "for the roofline times a typical efficiency"],
      [formatPercent(held_out_gpu.interval_coverage!), "lie within their 90% interval"],
      [formatPercent(held_out_round.median_error), `with round ${held_out_round.round} held out`],
    ]),
    plannerAccuracyChart(result),
    new Table(
      "Errors by held-out GPU",
      by_gpu.map((each) => ({
        "GPU": each.gpu_id,
        "Submissions": each.rows,
        "Median error (%)": percent(each.median_error),
        "Mean error (%)": percent(each.mean_error),
        "Within the 90% interval (%)": percent(each.interval_coverage),
      })),
    ),
  ];
}

export const PLANNER_PAGE: Topic = {
  name: "planner",
  label: "Planner",
  question: "Is a CPU enough, or which GPU should I rent?",
  shippedOnly: true,
  async sections(evidence) {
    const planner = shippedPlanner();
    const models = new Set([FIRST_MODEL, ...planner.models.map(({ name }) => name)]);
    return [
      { title: "CPU hosts", blocks: await hostsBlocks(evidence) },
      {
        title: "Datacenter GPUs",
        blocks: [
          "Predictions for tuned servers at full load. Lower and further right is better, and each " +
          "line is a 90% interval. Where a model needs several cards, speed and price are of all of them. A GPU with no price is only in the table. Batch limited means " +
          "that 32 requests at once, with 2,048 tokens in and 256 out, hold the GPU below full load: " +
          "its figure is then that bound, and its interval is untested.",
          picker("Model", [...models].map((name) => [name, modelBlocks(planner, name)])),
          GPU_CREDIT,
        ],
      },
      ...benchmarkSection(
        evidence,
        "planner",
        "How far to trust the GPUs' figures",
        accuracyBlocks,
      ),
    ];
  },
};
